"""Why a store failed, and whether trying again can help, whichever library reports it."""

import errno
import re
from collections.abc import Iterator

from dnb.errors import BadFileError, DnbError, TransientError

TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)

_LIBRARIES = ("botocore", "aiobotocore", "aiohttp", "azure", "gcsfs", "google", "requests")
_PERMANENT = (errno.EEXIST, errno.EINVAL, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOTDIR, errno.EROFS)
_BAD_SETTING = re.compile(r"Credential|Authentication|Token|Refresh|ParamValidation|Profile")  # in an error's class
_NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")
_BAD_KEYS = ("InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch", "AuthenticationFailed")
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired")
_PASSING = ("RequestTimeout", "OperationAborted", "ConditionalRequestConflict")  # despite a status of 400 or 409
_SETTINGS = {
    "s3a?": "AWS_ENDPOINT_URL, and your keys (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE)",
    "az|abfss?": "AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME and its credentials",
    "gc?s": "your Google credentials (GOOGLE_APPLICATION_CREDENTIALS)",
}


def without_secrets(text: str) -> str:
    """Text without the password or signed query of any URL in it."""
    return re.sub(r"(?<=://)[^/@]*@|(?<=[?&])[^&=/]+=[^&]*", "***", text)


def first_line(message: object) -> str:
    """What a library says of a fault, to quote within one of our sentences."""
    return without_secrets(str(message)).strip().partition("\n")[0].rstrip(".")


def explained(error: Exception, name: str) -> DnbError | None:
    """What to raise for a failure to use the location `name`. None if it is not the store's."""
    # gcsfs raises OSErrors without a number, as Arrow does for bad content, so a reader can blame the file for one.
    is_readers = isinstance(error, BadFileError) or not (isinstance(error, DnbError | OSError) or _is_of_library(error))
    if is_readers and isinstance(first := error.__context__, OSError) and (answer(first)[0] or _is_of_library(first)):
        return explained(first, name)
    if isinstance(error, DnbError):
        return None
    status, code = answer(error)
    said = first_line(getattr(error, "strerror", None) or str(error) or type(error).__name__)
    settings = next((one for url, one in _SETTINGS.items() if re.match(f"({url})://", name)), "your credentials")
    if code in _NO_BUCKET:
        return DnbError(f"Cannot open {name}: its bucket does not exist. Check the path.")
    if status == 404 or isinstance(error, FileNotFoundError):
        return DnbError(f"Cannot open {name}: it does not exist. Check the path.")
    if code in _EXPIRED:
        return DnbError(f"Cannot use {name}: your credentials have expired. Renew them.")
    if status == 401 or code in _BAD_KEYS:
        return DnbError(f"Cannot use {name}: the store rejects your credentials ({code or said}). Check {settings}.")
    if status == 403 or isinstance(error, PermissionError):
        what, why = getattr(error, "filename", None) or name, f" ({code})" if code else ""
        return DnbError(f"Access to {what} was denied{why}. Check its permissions and your credentials.")
    if status >= 300:
        kind = TransientError if status in TRANSIENT_STATUSES or code in _PASSING else DnbError
        return kind(f"Cannot use {name}: the store answered {status} ({said}). Check the path and the storage.")

    causes = [type(one) for one in _causes(error) if _is_of_library(one)]
    if causes or (type(error) is ValueError and "://" in name):
        permanent = type(error) is ValueError or any(_BAD_SETTING.search(one.__name__) for one in causes[-1:])
        kind = DnbError if permanent and not getattr(error, "retryable", False) else TransientError
        return kind(f"Cannot reach {name}: {said}. Check the bucket's name, {settings}.")
    if not isinstance(error, OSError):
        return None
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DnbError(f"Cannot write {name}: its disk is full. Free some space.")
    kind = DnbError if error.errno in _PERMANENT else TransientError
    return kind(f"Cannot use {name}: {said}. Check the path and the storage.")


def answer(error: BaseException) -> tuple[int, str]:
    """The HTTP status and the store's own error code behind an error; 0 if the store gave no answer."""
    for one in _causes(error):
        if isinstance(response := getattr(one, "response", None), dict):  # botocore
            code = str(response.get("Error", {}).get("Code", ""))
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0), "" if code.isdigit() else code
        if isinstance(status := getattr(one, "status_code", None) or getattr(one, "code", None), int):  # Azure, gcsfs
            code = getattr(one, "error_code", None) or ""
            return status, getattr(code, "value", code)
        if type(one) is OSError and str(one).startswith("Forbidden"):  # gcsfs keeps nothing else of a 403.
            return 403, ""
    return 0, ""


def _is_of_library(error: BaseException) -> bool:
    return type(error).__module__.partition(".")[0] in _LIBRARIES


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
