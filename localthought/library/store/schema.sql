-- Format 1. Paths are absolute, as the bytes that the operating system gives.

PRAGMA page_size = 8192;
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN;
PRAGMA application_id = 0x4C544854;
PRAGMA user_version = 1;

CREATE TABLE library (
    revision BLOB NOT NULL,  -- random, and new after every write
    embedder TEXT,           -- these three are NULL until the first file is read
    fingerprint TEXT,
    dimension INTEGER
);
INSERT INTO library (revision) VALUES (randomblob(8));

-- The folders and files that were named to `index`.
CREATE TABLE sources (
    path BLOB PRIMARY KEY,
    excludes TEXT NOT NULL   -- a JSON list of globs
) WITHOUT ROWID;

-- Folders that go missing or empty when a drive is unplugged: sources, and mount points inside them.
CREATE TABLE anchors (
    path BLOB PRIMARY KEY,
    linked INTEGER NOT NULL, -- whether the path was a symbolic link
    device TEXT NOT NULL,    -- text, since these numbers can exceed 63 bits
    inode TEXT NOT NULL
) WITHOUT ROWID;

-- Paths that `index` leaves out, with the digest of each file that they held.
CREATE TABLE forgotten (
    path BLOB NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (path, digest)
) WITHOUT ROWID;

CREATE TABLE files (
    path BLOB PRIMARY KEY,
    signature TEXT NOT NULL, -- size, times and inode; empty where those cannot vouch for the content
    content INTEGER REFERENCES contents,
    failure TEXT             -- why there is no content; NULL too while the file waits to be read
) WITHOUT ROWID;
CREATE INDEX files_by_content ON files (content);

-- What came of reading some bytes in some format. Copies of a file share it.
CREATE TABLE contents (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    used_ocr INTEGER NOT NULL,
    reader TEXT NOT NULL,    -- the content is read again when the readers' stamp differs
    skipped TEXT,
    warnings TEXT NOT NULL   -- a JSON list
);

-- The passages of each content, in reading order.
CREATE TABLE places (
    content INTEGER NOT NULL REFERENCES contents,
    position INTEGER NOT NULL,
    passage INTEGER NOT NULL REFERENCES passages,
    document INTEGER NOT NULL,
    section INTEGER NOT NULL,
    page INTEGER,
    PRIMARY KEY (content, position)
) WITHOUT ROWID;
CREATE INDEX places_by_passage ON places (passage);

-- Each distinct passage, once. An id is never used again.
CREATE TABLE passages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE
);

-- Passages that searches pass over: their file is still being embedded, or they are about to be erased.
CREATE TABLE unplaced (passage INTEGER PRIMARY KEY);

-- Rows of these two are appended, and erased by overwriting them with as many zero bytes. Deleting a row
-- would make SQLite move its neighbours and leave copies of them behind.
CREATE TABLE texts (passage INTEGER PRIMARY KEY, title TEXT NOT NULL, heading TEXT NOT NULL, body TEXT NOT NULL);
CREATE TABLE vectors (passage INTEGER PRIMARY KEY, vector BLOB NOT NULL);  -- little-endian float32

CREATE VIRTUAL TABLE words USING fts5(
    text, content = '', tokenize = "porter unicode61 remove_diacritics 0 categories 'L* N* M* Co'"
);

-- Each is an hnswlib file, `<id>.hnsw`, of the passages after the previous segment's last.
CREATE TABLE segments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    last_passage INTEGER NOT NULL,
    size INTEGER NOT NULL,   -- nodes, erased ones included
    erased INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    stat TEXT NOT NULL       -- the file's size and time; the checksum is verified when they differ
);
COMMIT;
