"""The commands that neither change the store nor give its samples away. They never need the key."""

from dataclasses import asdict

import cbor2

from pelm import limits
from pelm.inputs.sources import Samples
from pelm.results import Prediction
from pelm_bridge.server.access import Request
from pelm_bridge.server.fields import malformed
from pelm_bridge.server.intake import count_of, read_question, walk
from pelm_bridge.server.jobs import Job, Work
from pelm_bridge.server.service import Service
from pelm_bridge.wire.messages import Map
from pelm_bridge.wire.numbers import MAX_SAMPLES, Rc, Refusal

_PAGE_OVERHEAD_BYTES = 40


def predict(service: Service, request: Request) -> Work:
    fields = request.fields
    several, wants_state = "samples" in fields, fields.flag("state")
    top, views = fields.integer("top", 0), fields.integer("views", 1, 1, MAX_SAMPLES)
    intake = read_question(fields, service.cameras, views)
    count = count_of(intake)
    if not count and not several:
        raise malformed("image", "is missing, and there is no vector or camera either")
    if count % views:
        raise malformed("views", "must divide the number of samples or frames")
    if count // views * min(top, limits.MAX_CLASSES) > limits.MAX_CLASSES:
        raise Refusal(Rc.TOO_LARGE, "The reply would be too long; send fewer samples, or lower `top`.")

    def answer(prediction: Prediction) -> Map:
        return {
            "label": prediction.label,
            "best": prediction.best,
            "score": prediction.score,
            **({"top": prediction.top} if top else {}),
            **({"state": prediction.state} if wants_state else {}),
        }

    def work(job: Job) -> Map:
        # First, so that a frame does not go stale during a solve. `solve` itself would write to the card.
        service.learner.classifier()
        settings = service.settings()
        # Pictures of no known number are taken one at a time, which keeps the learner to one runtime session.
        samples = Samples(lambda: walk(intake, settings, job), None if settings.backbone else count)
        answers = [answer(one) for one in service.learner.predict_each(samples, top=top or 1, views=views)]
        return {"answers": answers} if several else answers[0]

    return work


def classes(service: Service, request: Request) -> Work:
    start = request.fields.integer("start") if "start" in request.fields else None

    def work(job: Job) -> Map:
        found = list(service.learner.classes().items())
        if start is None:
            return {"classes": found, "next": None}
        end, room = start, request.page - _PAGE_OVERHEAD_BYTES
        while end < len(found) and ((room := room - len(cbor2.dumps(found[end]))) >= 0 or end == start):
            end += 1
        return {"classes": found[start:end], "next": end if end < len(found) else None}

    return work


def summary(service: Service, request: Request) -> Work:
    seen = request.fields.optional("unless", str)

    def work(job: Job) -> Map:
        current = service.learner.summary()
        return {"summary": None if current.revision == seen else asdict(current)}

    return work


def info(service: Service, request: Request) -> Work:
    return lambda job: {"info": asdict(service.learner.info())}


def solve(service: Service, request: Request) -> Work:
    return lambda job: asdict(service.learner.solve())


def history(service: Service, request: Request) -> Work:
    label, samples = request.fields.optional("label", str), request.fields.flag("samples")
    return lambda job: {"enrolments": [asdict(one) for one in service.learner.history(label=label, samples=samples)]}


def review(service: Service, request: Request) -> Work:
    return lambda job: {"suspects": [asdict(suspect) for suspect in service.learner.review()]}


def standings(service: Service, request: Request) -> Work:
    return lambda job: {"standings": [asdict(standing) for standing in service.learner.standings()]}
