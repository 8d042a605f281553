"""Makes the loop driver's ioctls. Calls are served one at a time, and so in order."""

import fcntl
import json
import shutil
import signal
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import UnixStreamServer
from typing import Any
from urllib.parse import quote

SOCKET, DISKS = Path("/run/loop-helper/helper.sock"), Path("/var/lib/loop-helper")
LOOP_SET_FD, LOOP_CLR_FD, LOOP_CTL_GET_FREE = 0x4C00, 0x4C01, 0x4C82


def serve(method: str, request: dict[str, Any]) -> object:
    if method == "/space":
        return shutil.disk_usage(DISKS).total
    # The guest is not trusted, so its name must not lead out of the folder.
    image = DISKS / f"loop-helper-{quote(request['name'], safe='')}.img"
    files = Path("/sys/block").glob("loop*/loop/backing_file")
    found = [f"/dev/{f.parts[3]}" for f in files if f"/{image.name}" in f.read_text()]
    if method == "/attach" and not found:
        with open("/dev/loop-control", "rb") as control:
            found = [f"/dev/loop{fcntl.ioctl(control, LOOP_CTL_GET_FREE)}"]
        with open(image, "a+b") as disk, open(found[0], "r+b") as device:
            disk.truncate(request["bytes"])
            fcntl.ioctl(device, LOOP_SET_FD, disk.fileno())
    elif method == "/detach":
        for path in found:
            with open(path, "rb") as device:
                fcntl.ioctl(device, LOOP_CLR_FD)
        image.unlink(missing_ok=True)
        return None
    return found[0]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            status, answer = 200, serve(self.path, json.loads(body))
        except (OSError, LookupError, ValueError) as error:
            # Another program may take a device that was free. 503 asks for a retry.
            status = 503 if isinstance(error, OSError) else 400
            answer = {"error": str(error)}
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


# The first process of a container ignores SIGTERM unless it has a handler.
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
SOCKET.unlink(missing_ok=True)
UnixStreamServer(str(SOCKET), Handler).serve_forever()
