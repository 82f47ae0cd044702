"""A database that another release of MLflow has written."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mlflow
from sqlalchemy import NullPool, create_engine, make_url, text
from sqlalchemy.exc import SQLAlchemyError

from tsr.errors import InputError
from tsr.tracking.client import without_passwords


@contextmanager
def explaining_schema(uri: str) -> Iterator[None]:
    """MLflow calls a newer schema out of date too, and its advice leaves the URI to be filled in."""
    try:
        yield
    except Exception:
        if fault := _schema_fault(uri):
            raise InputError(fault) from None
        raise


def _schema_fault(uri: str) -> str:
    from alembic.script import ScriptDirectory

    if uri.startswith("sqlite") and not Path(make_url(uri).database or "").is_file():
        return ""  # connecting would create it
    try:
        with create_engine(uri, poolclass=NullPool).connect() as connection:
            found = connection.scalar(text("SELECT version_num FROM alembic_version"))
    except (SQLAlchemyError, ImportError, ValueError):  # it is no database, or none of MLflow's
        return ""
    migrations = ScriptDirectory(str(Path(mlflow.__file__).parent / "store/db_migrations"))
    if found in (None, migrations.get_current_head()):
        return ""
    shown = without_passwords(uri)
    if found not in (migration.revision for migration in migrations.walk_revisions()):
        return f"{shown} is from a newer MLflow than this one, {mlflow.__version__}. Run: pip install --upgrade mlflow"
    password = ", with your password for ***" * (shown != uri)
    return f"the store is from an older MLflow. Back it up, then run{password}: mlflow db upgrade {shlex.quote(shown)}"
