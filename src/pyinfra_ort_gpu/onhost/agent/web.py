"""Downloads by the standard library, for the little that a host needs before it has uv."""

import base64
import errno
import http.client
import os
import shutil
import urllib.request
from typing import Any, Optional, Sequence

from . import files, process, protocol

FAULTS = (OSError, ValueError, http.client.HTTPException)  # 3.6 has ValueError for a certificate


def open_url(url: str, login: Optional[Sequence[str]], timeout: float) -> Any:
    """Open a URL. The login, a user and a password, is not passed on to a redirect."""
    request = urllib.request.Request(url)
    if login:
        token = base64.b64encode(":".join(login).encode()).decode()
        request.add_unredirected_header("Authorization", "Basic " + token)
    return urllib.request.urlopen(request, timeout=timeout)


@protocol.FETCH.served_by
def fetch(job: protocol.FetchRequest) -> bool:
    """Try once to download a file. If that fails, the controller can still send it."""
    if os.path.exists(job["path"]):  # since the survey, for another stack
        return True
    os.environ.update(process.proxy_variables(job["proxy"]))
    folder = os.path.dirname(job["path"])
    partial = os.path.join(folder, ".{}.partial".format(os.getpid()))
    try:
        os.makedirs(folder, exist_ok=True)
        files.write(partial, "", 0o600)  # a verification opens the models that are not private
        with open_url(job["url"], job["login"], 10) as response, open(partial, "wb") as stream:
            shutil.copyfileobj(response, stream, 1 << 20)
        if files.sha256(partial).hex() != job["sha256"]:
            return False
        os.replace(partial, job["path"])
    except FAULTS as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise  # sending it would not help
        return False
    finally:
        files.remove(partial)
        files.remove_if_empty(folder)
    return True
