"""Takes the sequences out of a request, or says what is wrong with it and by how much."""

import io
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from werkzeug import Request
from werkzeug.formparser import FormDataParser

from bisulfy.core.errors import InputError
from bisulfy.core.messages import counted
from bisulfy.formats.fasta import headers_of
from bisulfy.formats.names import safe_file_names
from bisulfy.formats.reference import parse_headed
from bisulfy.formats.text import decode, unpack
from bisulfy.targets.reference import Contig, parse_contigs

MAX_BYTES = 2_000_000
MAX_CPGS = 50_000
MAX_SEQUENCES = 5_000
LIMITS = f"{MAX_BYTES / 1e6:g} MB, {MAX_SEQUENCES:,} sequences and {MAX_CPGS:,} CpGs"
# So much of a request is read, which lets a paste of well over the limit be handed back.
READ_BYTES = 5 * MAX_BYTES
# A compressed file is unpacked so far, to tell its size.
_UNPACKED_BYTES = 25 * MAX_BYTES
# The form's box, and also the name of a sequence that has no other.
BOX = "sequence"


class TooMuch(InputError):  # noqa: N818 (as NotEnoughData, it reads as what happened)
    """A request that is past one of the limits."""


@dataclass(frozen=True)
class Submission:
    """What was sent. `content` is the input to use: the box's text, or a file's bytes."""

    content: str | bytes
    # Bytes of the input that lay beyond `READ_BYTES`.
    unread: int = 0
    file_name: str | None = None
    # What the box held, and the file that was chosen, whether or not they are used.
    box: str = ""
    chosen_file: str | None = None

    @classmethod
    def of(cls, request: Request) -> Self:
        """Take the form's box or its file or, from a client that sent no form, the whole body.

        A browser's Back button keeps both a chosen file and typed text. So if there are both,
        the button that was pressed decides, by `?use=`.
        """
        body = request.stream.read(READ_BYTES)
        unread = max((request.content_length or 0) - len(body), 0)
        is_multipart = request.mimetype == "multipart/form-data"
        # Closing the part that was cut short makes a whole form of the start of one.
        closing = f"\r\n--{request.mimetype_params.get('boundary')}--\r\n".encode()
        whole = body + closing if is_multipart and unread else body
        _, fields, files = FormDataParser(lambda *_, **__: io.BytesIO()).parse(
            io.BytesIO(whole), request.mimetype, len(whole), request.mimetype_params
        )
        box, upload = fields.get(BOX, "").replace("\r\n", "\n"), files.get("file")
        if upload and not (box.strip() and request.args.get("use") == BOX):
            return cls(upload.read(), unread, upload.filename, box, upload.filename)
        if upload:
            return cls(box, box=box, chosen_file=upload.filename)
        if BOX in fields:
            # A result's own buttons send its text again, with the name of the file that held it.
            return cls(box, unread, fields.get("file_name") or None, "" if unread else box)
        if is_multipart:
            raise InputError("the form", f"has no sequence; send the field `{BOX}` or `file`")
        return cls(body, unread)

    @property
    def source(self) -> str:
        """The name of the input, for messages."""
        if self.file_name:
            return f"the file {self.file_name}"
        return "the pasted text" if isinstance(self.content, str) else "the request"

    @cached_property
    def text(self) -> str:
        """The input as text. The limit is on this, so it is the same however the text is sent."""
        text = self.content
        if self.unread:
            raise self._too_large(len(text) + self.unread)
        if isinstance(text, bytes):
            unpacked = unpack(text, self.source, _UNPACKED_BYTES)
            if len(unpacked) == _UNPACKED_BYTES:
                problem = f"unpacks to over {_size(_UNPACKED_BYTES)}"
                raise self._too_much(problem, _size(MAX_BYTES))
            verb = "is" if unpacked == text else "unpacks to"
            text = decode(unpacked, self.source)
        else:
            verb = "is"
        if len(text) > MAX_BYTES:
            raise self._too_large(len(text), verb)
        return text

    def sequences(self) -> list[tuple[str, Contig]]:
        """Give each sequence with its whole header."""
        # A bare sequence is named after its file, whose name must be no path of the server's.
        text, (name,) = self.text, safe_file_names([self.file_name or BOX]).values()
        # Counting headers is far quicker than reading what is under them.
        self._check(len(headers_of([text])), MAX_SEQUENCES, "sequences")
        try:
            headers = [header for header, _ in parse_headed(io.StringIO(text, None), name)]
        except InputError as error:
            raise InputError(self.source, error.problem, error.place) from error
        self._check(len(headers), MAX_SEQUENCES, "sequences")
        contigs = list(parse_contigs(text, name))
        self._check(sum(contig.bases.count(b"CG") for contig in contigs), MAX_CPGS, "CpGs")
        return list(zip(headers, contigs, strict=True))

    def _check(self, count: int, limit: int, things: str) -> None:
        if count > limit:
            problem = f"holds {count:,} {things}, which is {count - limit:,} too many"
            raise self._too_much(problem, f"{limit:,} {things}")

    def _too_large(self, size: int, verb: str = "is") -> TooMuch:
        problem = f"{verb} {_size(size)}, which is {_size(size - MAX_BYTES)} too much"
        return self._too_much(problem, _size(MAX_BYTES))

    def _too_much(self, problem: str, limit: str) -> TooMuch:
        remedy = "send it in parts, or use bisulfy's predict command, which takes a whole genome"
        return TooMuch(self.source, f"{problem} (the limit is {limit}); {remedy}")


def _size(size: int) -> str:
    for unit, scale in {"MB": 1e6, "kB": 1e3}.items():
        if size >= scale:
            return f"{round(size / scale, 2 if size < 10 * scale else 0):,g} {unit}"
    return counted(size, "byte")
