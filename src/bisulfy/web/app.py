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
from bisulfy.pipeline.predict import Tally, gathered, open_model
from bisulfy.results.large_tables import spreadsheet_text
from bisulfy.results.tables import PREDICTIONS
from bisulfy.targets.reference import Contig, parse_contigs
from bisulfy.web.plot import plot_of

MAX_BYTES = 2_000_000
MAX_CPGS = 50_000
MAX_SEQUENCES = 5_000
LIMITS = f"{MAX_BYTES / 1e6:g} MB, {MAX_SEQUENCES:,} sequences and {MAX_CPGS:,} CpGs"
PLOTS_SHOWN = 10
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
    plots = {contig.name: plot_of(contig, published) for contig in contigs[:PLOTS_SHOWN]}
    tally = Tally()
    tally.add(predictions)
    result: dict[str, Any] = {
        "summary": tally.describe(),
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
