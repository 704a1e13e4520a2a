-- Converts format 1 to format 2. A new library runs schema.sql, then this script.

PRAGMA user_version = 2;

-- One row for each document of each content. Any value that is unknown is NULL.
CREATE TABLE documents (
    content INTEGER NOT NULL REFERENCES contents,
    document INTEGER NOT NULL,
    first_position INTEGER NOT NULL, -- the document's range of places.position, inclusive
    last_position INTEGER NOT NULL,
    kind TEXT NOT NULL,      -- 'document'; or, in mail, 'message', 'attachment' or 'quotation'
    author TEXT,             -- in mail, the sender
    date TEXT,               -- ISO 8601: a date, or a time with the author's UTC offset if that is known
    subject TEXT,            -- this and the remaining columns are NULL outside mail
    recipients TEXT,
    message_id TEXT,
    parent_id TEXT,          -- the message_id that a reply answers; empty if only its subject marks it as a reply
    thread TEXT,             -- the subject, folded, without reply prefixes and list tags
    PRIMARY KEY (content, document)
) WITHOUT ROWID;
CREATE INDEX documents_by_author ON documents (author, date) WHERE author IS NOT NULL;
CREATE INDEX documents_by_date ON documents (date) WHERE date IS NOT NULL;
CREATE INDEX documents_by_thread ON documents (thread, date) WHERE thread IS NOT NULL;

-- Text that the keyword index has for a passage besides its row of `texts`, such as a message's sender.
-- It is append-only and erased in place, like `texts`.
CREATE TABLE keywords (passage INTEGER PRIMARY KEY, text TEXT NOT NULL);

-- The tables whose pages may contain stale copies of deleted rows. Erasure rewrites them.
CREATE TABLE pending_rewrites (name TEXT PRIMARY KEY) WITHOUT ROWID;
