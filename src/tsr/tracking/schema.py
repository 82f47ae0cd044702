"""A database that another release of MLflow has written."""

import shlex
from pathlib import Path

import mlflow
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.exc import SQLAlchemyError

from tsr.errors import InputError
from tsr.tracking.client import without_passwords


def require_schema(uri: str) -> None:
    """MLflow would migrate some older databases unasked, which locks their own MLflow out, and misname newer ones."""
    from alembic.script import ScriptDirectory

    try:
        with create_engine(uri, poolclass=NullPool).connect() as connection:
            found = connection.scalar(text("SELECT version_num FROM alembic_version"))
    except SQLAlchemyError:  # it is still empty, or has a fault that opening it will name
        return
    migrations = ScriptDirectory(str(Path(mlflow.__file__).parent / "store/db_migrations"))
    if found in (None, migrations.get_current_head()):
        return
    shown = without_passwords(uri)
    if found not in (migration.revision for migration in migrations.walk_revisions()):
        raise InputError(f"{shown} is from a newer MLflow than {mlflow.__version__}. Run: pip install --upgrade mlflow")
    password = ", with your password for ***" * (shown != uri)
    raise InputError(
        f"the store is from an older MLflow. Back it up, then run{password}: mlflow db upgrade {shlex.quote(shown)}"
    )
