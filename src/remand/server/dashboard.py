"""The dashboard's files, and the part of the API that reads and labels the log."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from importlib.resources import files
from pathlib import PurePath
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from fastapi import APIRouter, Path, Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from starlette.responses import Response

from remand.records import queries, shadows, stats, tables, timelines
from remand.records.database import Database
from remand.records.entry import UNJUDGED, ReplyEnding
from remand.records.search import Scope
from remand.server import causes, review
from remand.server.replies import Json, Refusal
from remand.server.shapes import ERRORS
from remand.tagging import MAX_TAGS
from remand.verdict import Outcome

MEDIA = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
MAX_NOTE = 1000  # characters
MAX_READERS = 4  # at once, so that a connection is always left for writing verdicts


# The filters that the rows of older logs have no term for.
_WITHOUT_A_TERM = {
    ("label", "none"): tables.verdicts.c.label.is_(None),
    ("outcome", "any"): (tables.verdicts.c.outcome != UNJUDGED)
    & tables.verdicts.c.ending.is_distinct_from("waiting"),
}


def _valid_tag(tag: str) -> str:
    key, colon, _ = tag.partition(":")
    if not (key and colon):
        raise ValueError("a tag is written key:value, such as tenant:acme")
    return tag


def _valid_time(moment: datetime) -> datetime:
    if not 1971 <= moment.year < 3000:
        raise ValueError("the year must be from 1971 to 2999")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Id = Annotated[str, Path(pattern=r"^[\w-]{1,64}$")]
Time = Annotated[datetime, AfterValidator(_valid_time)]


class Strict(BaseModel):
    """An unknown parameter is refused, since a filter that is ignored gives a wrong answer."""

    model_config = ConfigDict(extra="forbid")


class ScopeQuery(Strict):
    policy: str | None = Field(None, description="A policy's name.")
    tag: list[Annotated[str, AfterValidator(_valid_tag)]] = Field(
        [], max_length=MAX_TAGS, description="`key:value`. Repeat it for verdicts that have several."
    )
    span: Literal["hour", "day", "week", "month", "quarter"] | None = Field(
        None, description="The last hour, 24 hours, or 7, 30 or 90 days."
    )
    start: Time | None = Field(None, description="In place of `span`. UTC, unless it names an offset.")
    end: Time | None = Field(None, description="Exclusive. A `span` counts back from it.")

    @model_validator(mode="after")
    def _times_agree(self) -> Self:
        if self.start and self.span:
            raise ValueError("give span or start, not both")
        if self.start and self.end and self.start >= self.end:
            raise ValueError("start must be before end")
        return self

    def scope(self) -> Scope:
        start = self.start.timestamp() if self.start else None
        end = self.end.timestamp() if self.end else None
        if self.span:
            start = (end or time.time()) - stats.SPANS[self.span]
        return Scope(self.policy, self.tag, start, end)


class StatsQuery(ScopeQuery):
    time_zone: ZoneInfo | None = Field(None, description="Where days begin, such as `Asia/Kolkata`.")
    utc_offset: float = Field(0, ge=-14, le=14, description="In hours; used without a `time_zone`.")

    def zone(self) -> tzinfo:
        return self.time_zone or timezone(timedelta(hours=self.utc_offset))


class PageQuery(ScopeQuery):
    before: int | None = Field(None, ge=1, lt=2**63, description="The last page's `next`.")
    limit: int = Field(50, ge=1, le=200)


class VerdictsQuery(PageQuery):
    q: str = Field("", max_length=200, description="Words, or the id of a verdict, a request or a run.")
    # Each of these is a term of the search index: see `_filters` in records/search.py.
    outcome: Literal[Outcome, "unjudged", "any"] | None = Field(
        None, description="`any` leaves out the requests that are waiting, or that ended with no verdict."
    )
    check: str | None = Field(None, description="A check that did not pass.")
    wording: str | None = Field(None, description="With `check`: the `wording` that /v1/stats gives it.")
    label: Literal["none", "any", "right", "wrong"] | None = None
    source: Literal["chain", "agent"] | None = None
    ending: ReplyEnding | None = Field(None, description="How the reply ended.")

    def filters(self) -> dict[str, str]:
        names = VerdictsQuery.model_fields.keys() - PageQuery.model_fields.keys() - {"q"}
        given = {name: value for name in names if (value := getattr(self, name))}
        if self.wording:
            given["wording"] = f"{self.check}:{self.wording}"
        return {name: value for name, value in given.items() if (name, value) not in _WITHOUT_A_TERM}

    def scope(self) -> Scope:
        only = [
            condition for (name, value), condition in _WITHOUT_A_TERM.items() if getattr(self, name) == value
        ]
        return replace(super().scope(), only=only)


class ShadowQuery(PageQuery):
    version: str | None = Field(None, description="Of the live policy.")
    shadow_version: str | None = None


class ReviewQuery(ScopeQuery):
    limit: int = Field(100, ge=1, le=1000)


class LabelRequest(Strict):
    label: Literal["pass", "fail"] | None = Field(description="The right outcome; null removes the label.")
    note: str | None = Field(None, max_length=MAX_NOTE, description="Why; it is masked as the case is.")


NoQuery = Annotated[Strict, Query()]


def page_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    static = {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}

    @router.get("/")
    async def index() -> Response:
        return await asset("index.html")

    @router.get("/static/{name}")
    async def asset(name: str) -> Response:
        if name not in static:
            raise Refusal(404, "there is no such file")
        return Response(static[name], media_type=MEDIA.get(PurePath(name).suffix))

    return router


def log_routes(database: Database) -> APIRouter:
    router = APIRouter(prefix="/v1", responses=ERRORS, tags=["log"])
    readers = threading.Semaphore(MAX_READERS)

    @contextlib.contextmanager
    def reading() -> Iterator[sa.Connection]:
        with readers, database.snapshot() as connection:
            yield connection

    @router.get("/stats")
    def overview(query: Annotated[StatsQuery, Query()]) -> Response:
        """Outcomes, scores, latency and cost over time, by default the last day, and each check's counts."""
        with reading() as connection:
            return Json(stats.overview(connection, query.scope(), query.zone()))

    @router.get("/filters")
    def filters(_: NoQuery) -> Response:
        """The names of the policies and checks in the log."""
        with reading() as connection:
            return Json(queries.filter_choices(connection))

    @router.get("/verdicts")
    def verdicts(query: Annotated[VerdictsQuery, Query()]) -> Response:
        """The latest verdicts that match, with the beginning of their texts."""
        with reading() as connection:
            found = queries.page(
                connection, query.q, query.filters(), query.before, query.limit, query.scope()
            )
        return Json(found)

    @router.get("/verdicts/{id}")
    def verdict(id: Id, _: NoQuery) -> Response:
        """One verdict with its masked case."""
        with reading() as connection:
            found = queries.verdict(connection, id)
        if not found:
            raise Refusal(404, "the log has no such verdict")
        return Json(found)

    @router.post("/verdicts/{id}/label")
    def label(id: Id, body: LabelRequest) -> Response:
        """Store the right outcome, for `remand eval`, `calibrate` and `learn`."""
        with readers, database.transaction() as connection:
            found = queries.set_label(connection, id, body.label, body.note)
        if not found:
            raise Refusal(404, "the log has no such verdict")
        return Json({"id": id, **found})

    @router.get("/causes")
    def failures_by_cause(query: Annotated[ScopeQuery, Query()]) -> Response:
        """The latest failures, grouped by check and then by what their faulty sentences mean."""
        with reading() as connection:
            failures = causes.latest_failures(connection, query.scope())
        return Json(causes.causes_of(failures))

    @router.get("/review")
    def review_queue(query: Annotated[ReviewQuery, Query()]) -> Response:
        """The ids of the verdicts most worth labelling, in random order. They are of one policy."""
        with reading() as connection:
            return Json(review.queue(connection, query.scope(), query.limit))

    @router.get("/runs/{id}")
    def run(id: Id, _: NoQuery) -> Response:
        """The verdicts of a chain's or an agent's run, in order."""
        with reading() as connection:
            found = timelines.run(connection, id)
        if not found:
            raise Refusal(404, "the log has no such run")
        return Json({"id": id, "verdicts": found})

    @router.get("/conversations/{id:path}")
    def conversation(id: str, query: Annotated[PageQuery, Query()]) -> Response:
        """The latest verdicts with this `conversation` tag, oldest first, with tool calls and results."""
        with reading() as connection:
            found = timelines.conversation(connection, id, query.scope(), query.before, query.limit)
        return Json({"id": id, **found})

    @router.get("/shadows")
    def shadow_comparisons(query: Annotated[ScopeQuery, Query()]) -> Response:
        """What each shadow policy would block and allow, beside its live policy."""
        with reading() as connection:
            return Json({"shadows": shadows.comparisons(connection, query.scope())})

    @router.get("/shadows/{change}")
    def shadow_differences(change: shadows.Change, query: Annotated[ShadowQuery, Query()]) -> Response:
        """The latest requests that a shadow policy would end otherwise, each with both verdicts."""
        with reading() as connection:
            which = query.version, query.shadow_version
            return Json(
                shadows.differences(connection, change, query.scope(), query.before, query.limit, *which)
            )

    return router
