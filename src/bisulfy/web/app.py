"""The online predictor: one page, and the same answer as a table or as JSON. It keeps nothing."""

import base64
from dataclasses import asdict
from typing import Any

import polars as pl
from flask import Flask, Response, jsonify, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import RequestEntityTooLarge

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import BisulfyError, InputError
from bisulfy.formats.text import decode
from bisulfy.models.scanning import batches, predict_batch, whole_contigs
from bisulfy.models.trained import TrainedModel
from bisulfy.pipeline.predict import LabelCounts, gathered, open_model
from bisulfy.reporting.canvas import WIDTH, Axis, Canvas
from bisulfy.reporting.plots import AXIS_ROOM, Box, dots, draw_axes
from bisulfy.reporting.style import LABEL_COLOURS
from bisulfy.results.large_tables import spreadsheet_text
from bisulfy.results.tables import PREDICTIONS
from bisulfy.targets.reference import Contig, parse_contigs

MAX_BYTES = 2_000_000
MAX_CPGS = 50_000
MAX_SEQUENCES = 5_000
LIMITS = f"{MAX_BYTES / 1e6:g} MB, {MAX_SEQUENCES:,} sequences and {MAX_CPGS:,} CpGs"
PLOTS_SHOWN = 10
_FEW_CPGS = 1000
ROWS_SHOWN = 200
# What a bare sequence is called, in the table and in messages.
SOURCE = "sequence"

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
}


def create_app(model: StrPath | TrainedModel) -> Flask:
    """Make the WSGI application that serves one model."""
    trained = open_model(model)
    app = Flask(__name__, static_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=MAX_BYTES, MAX_FORM_MEMORY_SIZE=MAX_BYTES)
    app.jinja_env.globals.update(about=trained.describe(), limits=LIMITS)

    @app.get("/")
    def form() -> str:
        return render_template("page.html")

    @app.post("/")
    def page() -> str:
        return _page(*_predict(trained))

    @app.post("/predict.tsv")
    def table() -> Response:
        return Response(
            spreadsheet_text(_predict(trained)[1]), mimetype="text/tab-separated-values"
        )

    @app.post("/predict.json")
    def as_json() -> Response:
        rows = PREDICTIONS.publish(_predict(trained)[1]).to_dicts()
        return jsonify(model=asdict(trained.card), predictions=rows)

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    app.register_error_handler(BisulfyError, _refuse)
    app.register_error_handler(RequestEntityTooLarge, _refuse)
    return app


def _predict(model: TrainedModel) -> tuple[list[Contig], pl.DataFrame]:
    text = _submitted_text()
    if text.count(">") > MAX_SEQUENCES:
        raise RequestEntityTooLarge
    contigs = list(parse_contigs(text, SOURCE))
    if sum(contig.bases.count(b"CG") for contig in contigs) > MAX_CPGS:
        raise RequestEntityTooLarge
    work = batches(whole_contigs(contigs), model.card.width, SOURCE)
    return contigs, gathered([predict_batch(model, batch) for batch in work])


def _submitted_text() -> str:
    """Give the form's file or its box or, from a client that sent no form, the whole body."""
    body = request.get_data()
    if upload := request.files.get("file"):
        return decode(upload.read(), "the file")
    if SOURCE in request.form:
        return request.form[SOURCE]
    if request.mimetype == "multipart/form-data":
        raise InputError("the form", f"has no sequence; send the field `{SOURCE}` or `file`")
    return decode(body, "the request")


def _pasted() -> str:
    """Give the text to put back in the box: none, if a file was used in its place."""
    return "" if request.files.get("file") else request.form.get(SOURCE, "")


def _page(contigs: list[Contig], predictions: pl.DataFrame) -> str:
    published = PREDICTIONS.publish(predictions)
    plots = {contig.name: _plot_of(contig, published) for contig in contigs[:PLOTS_SHOWN]}
    counts = LabelCounts()
    counts.add(predictions)
    result: dict[str, Any] = {
        "summary": counts.describe(),
        "plots": plots,
        "sequences": len(contigs),
        "cpgs": len(predictions),
        "rows": published.head(ROWS_SHOWN).to_dicts(),
        "table": base64.b64encode(spreadsheet_text(predictions).encode()).decode(),
    }
    return render_template("page.html", result=result, text=_pasted())


def _refuse(error: Exception) -> ResponseReturnValue:
    if isinstance(error, RequestEntityTooLarge):
        message = f"the limit is {LIMITS}; send less, or run `bisulfy predict`"
        status, text = 413, ""
    else:
        message, status, text = str(error), 400, _pasted()
    if request.path == "/":
        return render_template("page.html", error=message, text=text), status
    return jsonify(error=message), status


def _plot_of(contig: Contig, predictions: pl.DataFrame) -> str:
    """Give an SVG of one contig's rows of a table of predictions, whose positions count from 1."""
    rows = predictions.filter(contig=contig.name)
    colours = {label: colour for label, colour in LABEL_COLOURS.items() if label in rows["label"]}
    canvas = Canvas("Each CpG's probability against its position")
    top = canvas.legend(colours, 64) + 4
    box = Box(64, top, WIDTH - 30, top + 160)
    position = Axis("Position", 0, max(len(contig.bases), 3), "{:,.0f}".format)
    across, up = draw_axes(canvas, box, position, Axis("Probability"))
    size = 6 if len(rows) < _FEW_CPGS else 2
    for label, colour in colours.items():
        cpgs = rows.filter(label=label).select("pos", "probability").iter_rows()
        path = dots(f"{across(pos):.1f} {up(probability):.1f}" for pos, probability in cpgs)
        canvas.add("path", d=path, stroke=colour, stroke_width=size, stroke_linecap="round")
    return canvas.finish(box.bottom + AXIS_ROOM)
