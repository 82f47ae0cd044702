"""A store on this machine: a SQLite file, with the artifacts beside it."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from mlflow import MlflowClient
from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy import URL, make_url

from tsr.tracking.server import EXAMPLES, bad_uri

DATABASE = "mlflow.db"
HOME_TAG = "tsr.home"
# MLflow stores these as absolute addresses.
ADDRESS_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def local_database(uri: str | None) -> Path | None:
    """The SQLite file that a tracking URI means, or None for a server. A folder means the file in it."""
    if not uri:
        return Path("mlruns", DATABASE).resolve()
    if uri.startswith("sqlite:///"):
        return Path(make_url(uri).database or DATABASE).resolve()
    if uri.startswith("file:"):
        return (path_of(uri) / DATABASE).resolve()
    if re.match(r"(https?|databricks|(postgresql|mysql|mssql)(\+\w+)?)://|databricks$", uri):
        return None
    if ":" in uri and not Path(uri).drive and not Path(uri).expanduser().exists():
        raise bad_uri(uri, f"is neither a folder nor an address that MLflow knows. {EXAMPLES}")
    path = Path(uri).expanduser().resolve()
    return path if path.suffix == ".db" else path / DATABASE


def path_of(uri: str) -> Path:
    return Path(local_file_uri_to_path(uri))


def sqlite_uri(database: Path) -> str:
    return URL.create("sqlite", database=str(database)).render_as_string()


def create_database(database: Path) -> None:
    """Build it under another name: MLflow cannot open a database whose migrations were cut short."""
    partial = database.with_name(f".{database.name}.{os.getpid()}.partial")
    for abandoned in database.parent.glob(f".{database.name}.*.partial*"):
        abandoned.unlink()
    MlflowClient(sqlite_uri(partial))
    partial.replace(database)
    ignore = database.parent / ".gitignore"
    if database.parent.name == "mlruns" and not ignore.exists():
        ignore.write_text("*\n")  # or every run would count as an uncommitted change


def follow_move(database: Path) -> None:
    """After the store's folder was moved or copied, point its artifacts' addresses at the new place."""
    home = database.parent.as_uri()
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        query = "SELECT DISTINCT value FROM experiment_tags WHERE key = ? AND value != ?"
        for (old,) in connection.execute(query, (HOME_TAG, home)).fetchall():
            for table, column in ADDRESS_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :home || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old) + 1) = :old || '/'",
                    {"home": home, "old": old},
                )
            connection.execute(
                "UPDATE experiment_tags SET value = ? WHERE key = ? AND value = ?", (home, HOME_TAG, old)
            )
