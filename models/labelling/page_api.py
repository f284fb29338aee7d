"""The routes that the labelling page calls. Every POST makes one change and returns the new state."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import msgspec
import numpy as np
from flask import Flask, Response, abort, request, send_file

from ethotag.edge.signals.samples import Ints
from ethotag.host.parsing.names import casefold_name
from ethotag.host.study.videos import format_shifted_answers
from ethotag.host.timebase.timestamps import format_time
from ethotag.models.labelling.review import Disagreement, rank_answers
from ethotag.models.labelling.session import Labelling
from ethotag.models.labelling.video_file import VideoFile
from ethotag.models.labelling.view import (
    DEFAULT_RADIUS_WINDOWS,
    MAX_RADIUS_WINDOWS,
    describe_window,
    get_context_signal,
    get_video_span_s,
)

type _Json = dict[str, Any]

_HISTORY_PAGE_SIZE = 100
_STALE_MESSAGE = "That was not saved, because the page was out of date. It is up to date now."


class _AnswerRequest(msgspec.Struct, forbid_unknown_fields=True):
    window: str
    label: str | None
    must_exist: bool = False
    """Refuse to create a class. Another tab may have renamed the one that a key stood for."""
    rows: tuple[int, int] | None = None
    """The first and last row of a selected interval."""
    answer: str | None = None
    """The id of the answer to replace, whose class must still be `previous_label`."""
    previous_label: str | None = None
    delete: bool = False


class _ClassRequest(msgspec.Struct, forbid_unknown_fields=True):
    action: Literal["rename", "delete", "key"]
    name: str
    value: str = ""


class _UndoRequest(msgspec.Struct, forbid_unknown_fields=True):
    change: int | None = None
    """The change that the page displays. A request that is repeated after a timeout has no effect."""


class _RealignRequest(msgspec.Struct, forbid_unknown_fields=True):
    realign: Literal["move", "keep"]


def _get_client() -> str | None:
    return request.args.get("client", "")[:80] or None


class PageApi:
    def __init__(self, labelling: Labelling, run_id: str, run_token: str) -> None:
        self._labelling, self._table, self._state = labelling, labelling.table, labelling.state
        self._run_id, self._run_token = run_id, run_token
        # Videos are requested by index, so no request contains a file path.
        paths = (video.path for videos in self._table.videos.values() for video in videos)
        self._video_paths = list(dict.fromkeys(paths))
        self._ranking: tuple[int, dict[str, Disagreement]] = -1, {}

    def register_routes(self, app: Flask) -> None:
        app.add_url_rule("/state", view_func=self._get_state)
        app.add_url_rule("/history", view_func=self._get_history)
        app.add_url_rule("/window", view_func=self._get_window)
        app.add_url_rule("/video/<int:index>", view_func=self._get_video)
        routes: list[tuple[str, type, Callable[[Any], None]]] = [
            ("answer", _AnswerRequest, self._save_answer),
            ("class", _ClassRequest, self._change_class),
            ("undo", _UndoRequest, self._undo_change),
            ("redo", _UndoRequest, lambda _: self._labelling.redo(_get_client())),
            (
                "realign",
                _RealignRequest,
                lambda body: self._labelling.realign_answers(body.realign, _get_client()),
            ),
        ]
        for name, body_type, handler in routes:
            app.add_url_rule(
                f"/{name}", name, partial(self._handle_post, body_type, handler), methods=["POST"]
            )

    def _handle_post(self, body_type: type, handler: Callable[[Any], None]) -> _Json:
        body: Any = msgspec.json.decode(request.get_data(), type=body_type)
        with self._labelling.lock:
            handler(body)
            self._labelling.notify_change()
            return self._get_state()

    def _get_state(self) -> _Json:
        labelling = self._labelling
        assert labelling.study.path
        with labelling.lock:
            row, shifted = labelling.get_current_row(), labelling.get_unresolved_shifts()
            return {
                "study": labelling.study.path.name,
                "answers_path": str(labelling.answers_path),
                **labelling.get_progress(_get_client()),
                "revision": f"{self._run_id}-{self._state.revision}",
                "last_change": self._state.log.find_last_change(_get_client()),
                "notice": " ".join(map(str, labelling.video_warnings)),
                "shifted": format_shifted_answers(shifted) if shifted else None,
                "window": None if row is None else self._describe_row(row, DEFAULT_RADIUS_WINDOWS),
            }

    def _get_window(self) -> _Json:
        """Describe the window `id` with a wider signal, or the first window of `answer`."""
        radius = request.args.get("radius", DEFAULT_RADIUS_WINDOWS, type=int)
        with self._labelling.lock:
            answer = None
            if "answer" in request.args:
                answer = self._state.get_answer(request.args["answer"])
                rows = self._state.rows_by_id[answer.id].tolist() or abort(404, "That answer has no window.")
                row, radius = rows[len(rows) // 2], max(radius, len(rows) // 2 + 1)
            else:
                row = self._parse_window_id(request.args.get("id", ""))
            window = self._describe_row(row, min(max(radius, 1), MAX_RADIUS_WINDOWS))
            if answer:
                label = self._state.get_class_name(answer)
                window["answer"] = {"id": answer.id, "label": label, "rows": [rows[0], rows[-1]]}
            return window

    def _describe_row(self, row: int, radius: int) -> _Json:
        window: _Json = {
            **describe_window(self._labelling, row),
            "id": f"{self._run_id}-{row}",
            "row": row,
            "signal": get_context_signal(self._labelling, row, radius),
            "video": None,
        }
        video = self._table.get_video(row)
        if video:
            window["video"] = {
                "url": f"/video/{self._video_paths.index(video.path)}?token={self._run_token}",
                "name": video.path.name,
                "span_s": get_video_span_s(self._table, row, video),
                "duration_s": video.duration_s,
                "first_timestamp_s": video.first_timestamp_s,
                "frame_rate_hz": video.frame_rate_hz,
            }
        return window

    def _get_history(self) -> _Json:
        """List the answers that match `class` (empty for skips) and `text`, from `offset`."""
        is_by_disagreement, state = request.args.get("order") != "recent", self._state
        revision, ranking = self._ranking
        if is_by_disagreement and revision != state.revision:
            self._ranking = revision, ranking = state.revision, rank_answers(self._labelling)
        class_name, text = request.args.get("class"), casefold_name(request.args.get("text", ""))
        with self._labelling.lock:
            answers = [answer for answer in state.log.answers.values() if len(state.rows_by_id[answer.id])]
            entries = [
                {
                    "id": answer.id,
                    "number": number,
                    "label": state.get_class_name(answer),
                    "animal": answer.animal,
                    "log": answer.log,
                    "time": self._format_row_time(int(state.rows_by_id[answer.id][0])),
                    "duration_s": round(answer.end_s - answer.start_s, 1),
                    "predicted": ranking[answer.id].predicted if answer.id in ranking else None,
                }
                for number, answer in enumerate(answers, 1)
                if class_name in (None, state.get_class_name(answer) or "")
            ][::-1]
        entries = [
            entry
            for entry in entries
            if text in f"{entry['animal']} {entry['log']} {entry['time']}".casefold()
        ]
        if is_by_disagreement:
            ranks: dict[object, int] = {answer_id: rank for rank, answer_id in enumerate(ranking)}
            entries.sort(key=lambda entry: ranks.get(entry["id"], len(ranks)))
        offset = max(request.args.get("offset", 0, type=int), 0)
        return {"total": len(entries), "entries": entries[offset : offset + _HISTORY_PAGE_SIZE]}

    def _format_row_time(self, row: int) -> str:
        is_dated = self._table.tracks[self._table.track[row]].recording.dated
        time = format_time(self._table.start_s[row], is_dated)
        return time.replace("T", " ")[:19] if isinstance(time, str) else f"{time:.1f} s"

    def _get_video(self, index: int) -> Response:
        if index >= len(self._video_paths) or not self._video_paths[index].is_file():
            abort(404)
        path = self._video_paths[index]
        file, status = VideoFile(path), path.stat()
        response = send_file(file, download_name=path.name, etag=f"{status.st_mtime_ns}-{file.size}")
        response.content_length = file.size
        response.make_conditional(request, accept_ranges=True, complete_length=file.size)
        return response

    def _parse_window_id(self, window_id: str) -> int:
        run_id, _, row = window_id.partition("-")
        if run_id != self._run_id or not (row.isdecimal() and len(row) < 10 and int(row) < len(self._table)):
            abort(409, _STALE_MESSAGE)
        return int(row)

    def _save_answer(self, body: _AnswerRequest) -> None:
        state, row, client = self._state, self._parse_window_id(body.window), _get_client()
        if body.must_exist and body.label is not None:
            state.classes.require_class(body.label)
        if body.answer:
            if state.get_class_name(state.get_answer(body.answer)) != body.previous_label:
                abort(409, _STALE_MESSAGE)
        elif not self._labelling.is_open(row):
            abort(409, _STALE_MESSAGE)
        if body.answer and body.delete:
            state.delete_answer(body.answer, client)
        elif body.rows:
            state.save_interval(self._get_interval_rows(row, *body.rows), body.label, body.answer, client)
        elif body.answer:
            state.edit_answer(body.answer, body.label, client)
        else:
            self._labelling.record_answers({row: body.label}, client)

    def _get_interval_rows(self, row: int, first_row: int, last_row: int) -> Ints:
        table = self._table
        if not 0 <= first_row <= last_row < len(table) or any(
            column[first_row] != column[row] or column[last_row] != column[row]
            for column in (table.track, table.epoch)
        ):
            abort(400, "The interval is not within this window's recording.")
        return np.arange(first_row, last_row + 1)

    def _change_class(self, body: _ClassRequest) -> None:
        match body.action:
            case "rename":
                self._state.rename_class(body.name, body.value, _get_client())
            case "delete":
                self._state.delete_class(body.name, _get_client())
            case "key":
                self._state.set_class_key(body.name, body.value, _get_client())

    def _undo_change(self, body: _UndoRequest) -> None:
        if body.change not in (None, self._state.log.find_last_change(_get_client())):
            abort(409, _STALE_MESSAGE)
        self._labelling.undo(_get_client())
