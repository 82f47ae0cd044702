"""A store that is reached over the network: its password, and whether it is there."""

import re
from urllib.parse import unquote

import requests
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import SQLAlchemyError

from tsr.errors import InputError
from tsr.extras import require_extra
from tsr.scope import set_variables
from tsr.tracking.client import without_passwords

DATABASES = ("postgresql", "mysql", "mssql")
EXAMPLES = "Write it like http://HOST:5000, or sqlite:///PATH/mlflow.db."
REFUSES_TLS = "refuses the TLS connection. If it wants a client certificate, check MLFLOW_TRACKING_CLIENT_CERT_PATH."
PROBE = "/api/2.0/mlflow/experiments/search?max_results=1"


def address(uri: str) -> str:
    """The URI to give MLflow. A server's login moves to the environment, since MLflow's errors quote the URI."""
    if login := re.fullmatch(r"(https?://)([^/:]*):(.*)@(.*)", uri):
        set_variables(MLFLOW_TRACKING_USERNAME=unquote(login[2]), MLFLOW_TRACKING_PASSWORD=unquote(login[3]))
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
        fault = _database_fault(uri) if uri.startswith(DATABASES) else ""
    if fault:
        raise bad_uri(uri, fault)


def bad_uri(uri: str, fault: str) -> InputError:
    shown = without_passwords(uri) if "://" in uri else re.sub(":.*@", ":***@", uri)
    return InputError(f"MLFLOW_TRACKING_URI is {shown}, which {fault}")


def _server_fault(uri: str) -> str:
    """Asks as MLflow will, with its login, token and certificates, but only once."""
    try:
        login = get_default_host_creds(uri)
        response = http_request(login, PROBE, "GET", max_retries=0, timeout=10, raise_on_status=False)
    except MlflowException as error:
        return _connection_fault(error.__context__ or error)
    if response.status_code == 404 or (response.ok and "json" not in response.headers.get("Content-Type", "")):
        if response.history:
            return "leads to another page. If that asks for a login, set MLFLOW_TRACKING_TOKEN to a valid token."
        return "is not an MLflow server. Check the port, and leave out any path that the UI adds."
    if "Invalid Host header" in response.text:
        return "refuses that host name. Add it to the server's --allowed-hosts."
    return ""


def _connection_fault(error: BaseException) -> str:
    if isinstance(error, requests.exceptions.SSLError):
        if "WRONG_VERSION_NUMBER" in str(error):
            return "does not speak TLS. Try http://."
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return "has a certificate that is not trusted. Set MLFLOW_TRACKING_SERVER_CERT_PATH to its issuer's."
        return REFUSES_TLS
    if isinstance(error, requests.exceptions.InvalidHeader):  # its message quotes the token
        return "cannot be sent MLFLOW_TRACKING_TOKEN as it is. Remove any line break from it."
    if isinstance(error, ValueError):
        return f"is not a valid address. {EXAMPLES}"
    if isinstance(error, requests.RequestException):
        hung_up = str(getattr(error.request, "url", "")).startswith("https") and "Connection aborted" in str(error)
        return REFUSES_TLS if hung_up else "does not answer. Check the host and port, and that the server is running."
    return f"cannot be used with these MLFLOW_TRACKING_ settings: {error}"


def _database_fault(uri: str) -> str:
    try:
        create_engine(uri, poolclass=NullPool, connect_args={"connect_timeout": 10}).connect().close()
    except (SQLAlchemyError, ImportError) as error:
        return "cannot be opened: " + without_passwords(str(getattr(error, "orig", error))).partition("\n")[0]
    except ValueError:  # its message may quote a part of the password
        return f"is not a valid address. {EXAMPLES}"
    return ""
