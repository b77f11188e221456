"""The online predictor: a form, its result, and the same as a table or as JSON. It keeps nothing.

A result's page has no box and no file field. The Back button restores those as they were last
left, which would set one sequence beside the result of another.
"""

import base64
from dataclasses import asdict

from flask import Flask, Response, g, jsonify, render_template, request
from flask.typing import ResponseReturnValue

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import BisulfyError
from bisulfy.core.messages import counted
from bisulfy.models.surroundings import LEAST_KNOWN
from bisulfy.models.trained import TrainedModel, warning_for
from bisulfy.pipeline.predict import open_model
from bisulfy.results.predictions import spreadsheet_text
from bisulfy.results.tables import PREDICTIONS
from bisulfy.web.answer import answer
from bisulfy.web.submission import LIMITS, Submission, TooMuch

# Every sequence has a row of the summary. So many have a plot too, and share so many rows of CpGs.
SEQUENCES_SHOWN = 100
ROWS_SHOWN = 2_000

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
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(counted=counted, commas="{:,}".format, percent="{:.1%}".format)
    app.jinja_env.globals.update(
        card=trained.card,
        warning=trained.warning,
        warning_for=warning_for,
        scores_by_width=trained.scores_by_width,
        reach=min(trained.scores_by_width) // 2 - 1,
        limits=LIMITS,
        least_known=LEAST_KNOWN,
    )

    @app.get("/")
    @app.get("/edit")
    def form() -> str:
        return render_template("form.html")

    @app.post("/edit")
    def filled_form() -> str:
        return render_template("form.html", text=_submission().box)

    @app.post("/")
    def page() -> str:
        found = answer(trained, sent := _submission())
        shown = found.sequences[:SEQUENCES_SHOWN]
        return render_template(
            "result.html",
            sent=sent,
            answer=found,
            shown=shown,
            most_rows=ROWS_SHOWN // len(shown),
            table=base64.b64encode(spreadsheet_text(found.predictions).encode()).decode(),
        )

    @app.post("/predict.tsv")
    def table() -> Response:
        text = spreadsheet_text(answer(trained, _submission()).predictions)
        return Response(text, mimetype="text/tab-separated-values")

    @app.post("/predict.json")
    def as_json() -> Response:
        found = answer(trained, sent := _submission())
        return jsonify(
            input=sent.source,
            model=asdict(trained.card),
            warning=trained.warning,
            sequences=[sequence.summary() for sequence in found.sequences],
            predictions=PREDICTIONS.publish(found.predictions).to_dicts(),
        )

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    app.register_error_handler(BisulfyError, _refuse)
    return app


def _submission() -> Submission:
    g.sent = sent = Submission.of(request)
    return sent


def _refuse(error: BisulfyError) -> ResponseReturnValue:
    status = 413 if isinstance(error, TooMuch) else 400
    if request.path.startswith("/predict."):
        return jsonify(error=str(error)), status
    sent = g.get("sent", Submission(""))
    return render_template("form.html", error=str(error), sent=sent, text=sent.box), status
