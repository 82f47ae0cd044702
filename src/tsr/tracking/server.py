"""A store that is reached over the network: its password, and whether it is there."""

import os
import re
from urllib.parse import unquote

import requests
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import SQLAlchemyError

from tsr.errors import InputError
from tsr.extras import require_extra
from tsr.tracking.client import without_passwords

EXAMPLES = "Write it like http://HOST:5000, or sqlite:///PATH/mlflow.db."


def address(uri: str) -> str:
    """The URI to give MLflow. A server's login moves to the environment, since MLflow's errors quote the URI."""
    if login := re.fullmatch(r"(https?://)([^/:]*):(.*)@(.*)", uri):
        os.environ.update(MLFLOW_TRACKING_USERNAME=unquote(login[2]), MLFLOW_TRACKING_PASSWORD=unquote(login[3]))
        return login[1] + login[4]
    uri = re.sub("^postgresql://", "postgresql+psycopg2://", uri)  # SQLAlchemy would look for another driver
    if uri.startswith("postgresql+psycopg2://"):
        require_extra("postgres", "psycopg2")
    return uri


def require_answer(uri: str) -> None:
    """MLflow would retry for minutes, which suits a server that was there a moment ago, but not a typing mistake."""
    if uri.startswith(("http://", "https://")):
        fault = _server_fault(uri)
    else:
        fault = _database_fault(uri) if uri.startswith(("postgresql", "mysql", "mssql")) else ""
    if fault:
        raise bad_uri(uri, fault)


def bad_uri(uri: str, fault: str) -> InputError:
    shown = without_passwords(uri) if "://" in uri else re.sub(":.*@", ":***@", uri)
    return InputError(f"MLFLOW_TRACKING_URI is {shown}, which {fault}")


def _server_fault(uri: str) -> str:
    try:
        response = requests.get(f"{uri.rstrip('/')}/api/2.0/mlflow/experiments/search?max_results=1", timeout=10)
    except requests.exceptions.SSLError as error:  # MLflow has its own certificate settings
        return "does not speak TLS. Try http://." if "WRONG_VERSION_NUMBER" in str(error) else ""
    except ValueError:
        return f"is not a valid address. {EXAMPLES}"
    except requests.RequestException:
        return "does not answer. Check the host and port, and that the server is running."
    if response.status_code == 404 or (response.ok and "json" not in response.headers.get("Content-Type", "")):
        return "is not an MLflow server. Check the port, and leave out any path that the UI adds."
    if "Invalid Host header" in response.text:
        return "refuses that host name. Add it to the server's --allowed-hosts."
    return ""


def _database_fault(uri: str) -> str:
    try:
        create_engine(uri, poolclass=NullPool, connect_args={"connect_timeout": 10}).connect().close()
    except (SQLAlchemyError, ImportError) as error:
        return "cannot be opened: " + without_passwords(str(getattr(error, "orig", error))).partition("\n")[0]
    except ValueError:  # its message may quote a part of the password
        return f"is not a valid address. {EXAMPLES}"
    return ""
