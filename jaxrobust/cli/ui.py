"""`jaxrobust ui`."""

import contextlib
import importlib.util
import os
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path

from jaxrobust.cli.console import Parser, say
from jaxrobust.core.errors import InputError, whole_number

_EPILOG = (
    "JAXROBUST_HOME names the store's folder.\nThe page opens only with the token in the printed address.\n"
)


def main(argv: list[str]) -> int:
    parser = Parser("ui", _EPILOG)
    parser.add_argument("--port", type=int, default=8642, help="0 takes any free one (default: %(default)s)")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    options = parser.parse_args(argv)
    port = whole_number("--port", options.port, 0, 65535)
    if importlib.util.find_spec("nicegui") is None:
        raise InputError("The page needs an extra: pip install 'jaxrobust[ui]'.")
    with _listen(port) as listener, contextlib.suppress(KeyboardInterrupt):
        import jax
        import matplotlib

        from jaxrobust.scenarios import Store
        from jaxrobust.ui.access import Access
        from jaxrobust.ui.server import serve

        jax.config.update("jax_platforms", "cpu")  # An open page must not hold a GPU's memory.
        matplotlib.use("Agg")
        store = Store()
        store.scenarios()  # A store that cannot be used is reported here, and not on every page.
        access = Access.to(store.folder)
        address = "http://{}:{}/?token={}".format(*listener.getsockname(), access.token)
        say(f"Serving the store in {store.folder}. Ctrl-C stops.")
        print(address, flush=True)
        with contextlib.nullcontext() if options.no_browser else _opened(address):
            serve(store, listener, access)
    return 0


@contextlib.contextmanager
def _opened(address: str) -> Iterator[None]:
    """Opens the browser on a private file that leads on, since any user can read a command's arguments."""
    with tempfile.TemporaryDirectory(prefix="jaxrobust-") as folder:
        page = Path(folder, "open.html")
        page.write_text(f'<meta http-equiv="refresh" content="0; url={address}">', encoding="utf-8")
        # Some browsers hold the call until they close.
        threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
        yield


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on port {port}: {cause}. Choose another with --port.") from None
