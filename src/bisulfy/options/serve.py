"""Options of `serve`."""

from dataclasses import dataclass

from bisulfy.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class ServeOptions(Options):
    """Where the page is served."""

    host: str = option("127.0.0.1", "Address to listen on. The default admits only this machine.")
    port: int = option(8000, "Port to listen on; 0 takes a free one.", low=0, high=65535)
