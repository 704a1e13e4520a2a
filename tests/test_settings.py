import pytest

from localthought.errors import UsageError
from localthought.settings import Settings


def test_precedence_is_arguments_then_environment_then_file(home, monkeypatch):
    (home / "localthought.toml").write_text("branches = 5\nrounds = 5\nseed = 5\n", encoding="utf-8-sig")
    monkeypatch.setenv("LOCALTHOUGHT_ROUNDS", "6")
    monkeypatch.setenv("LOCALTHOUGHT_SEED", "6")
    monkeypatch.setenv("LOCALTHOUGHT_OFFLINE", "True")

    settings = Settings.load(seed=0, rounds=None)

    assert (settings.branches, settings.rounds, settings.seed, settings.offline) == (5, 6, 0, True)
    assert settings.indexes_dir == home / "indexes"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("branches = ", "Cannot read the settings in .*localthought.toml"),
        ("brunches = 3", "brunches in .* is not a setting"),
        ("branches = true", "must be a whole number"),
        ("branches = 0", "must be from 1 to 64"),
        ("offline = 'perhaps'", "must be true or false"),
        ("[localthought]\nbranches = 3", r"is a section.*Delete the line \[localthought\]"),
        ("model = llama2-7b", "line 1, column 9.*single quotes"),
        (r'models_dir = "D:\temp\new"', r"must be a valid path, not 'D:\\temp"),
        ("temperature = 1" + "0" * 400, "must be a number"),
        ("trigger = '£'".encode("cp1252"), "Save it as UTF-8"),
        ("branches = 3".encode("utf-16"), "Save it as UTF-8"),
        ("server_key = 271828", r"server_key in .* must be text\.$"),
    ],
)
def test_invalid_settings_file_raises_usage_error(home, text, message):
    (home / "localthought.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(UsageError, match=message):
        Settings.load()


def test_read_collects_invalid_settings_with_origins(home, monkeypatch):
    (home / "localthought.toml").write_text("branches = 0\nrounds = 5\n")
    monkeypatch.setenv("LOCALTHOUGHT_SEED", "many")

    settings, invalid_settings = Settings.read()

    assert (settings.branches, settings.rounds, settings.seed) == (4, 5, 0)
    assert [setting[:2] for setting in invalid_settings] == [
        ("branches", home / "localthought.toml"),
        ("seed", "LOCALTHOUGHT_SEED"),
    ]
