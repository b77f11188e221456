"""A server that lets an upload of any size reach the page, and stores only its start.

Left to itself, waitress either writes all of a request to disk, or refuses it with a bare page of
its own, which loses what the user typed.
"""

import socket
import sys
from typing import Any

import waitress
from flask import Flask
from waitress.buffers import OverflowableBuffer
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser

from bisulfy.web.submission import READ_BYTES


class _Start(OverflowableBuffer):  # type: ignore[misc]
    """Keeps as much as the page reads. Its length is that of all that was sent."""

    sent = 0

    def append(self, data: bytes) -> None:
        if self.sent < READ_BYTES:
            super().append(data)
        self.sent += len(data)

    def __len__(self) -> int:
        return self.sent


class _Parser(HTTPRequestParser):  # type: ignore[misc]
    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        if self.body_rcv is not None:
            self.body_rcv.buf = _Start(self.adj.inbuf_overflow)


class _Channel(HTTPChannel):  # type: ignore[misc]
    parser_class = _Parser


def create_server(app: Flask, listener: socket.socket) -> Any:
    """Give a server for the page, ready to run."""
    server = waitress.create_server(
        app, sockets=[listener], max_request_body_size=sys.maxsize, recv_bytes=1 << 20
    )
    server.channel_class = _Channel
    return server
