"""A labelling session: selects the windows of one study to query, and records the answers."""

import logging
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, Unpack

import numpy as np
from threadpoolctl import threadpool_limits

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.features.registry import DEFAULT_FEATURES
from ethotag.edge.inference.model import Model, load_model
from ethotag.host.jobs.diagnostics import collect_diagnostics, emit_diagnostic
from ethotag.host.jobs.progress import start_task
from ethotag.host.study.audits import build_audit_ethogram, get_audit_id
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.host.study.labels import Ethogram
from ethotag.host.study.load import InputPath, load_study
from ethotag.host.study.videos import ShiftedAnswer, find_shifted_answers, find_videos
from ethotag.host.study.windows import build_window_spec
from ethotag.models.labelling.answer_file import AnswerFile
from ethotag.models.labelling.audit import DEFAULT_PRECISION, AuditSampler, prepare_study
from ethotag.models.labelling.label_state import LabelState
from ethotag.models.labelling.options import check_audit_options, choose_default_window_s, select_ethogram
from ethotag.models.labelling.planning import QueryPlan, QueryPlanner, WindowSource
from ethotag.models.labelling.progress import LabellingProgress, summarize_progress
from ethotag.models.labelling.realignment import realign_answers
from ethotag.models.labelling.windows import read_windows

_DEFAULT_PLAN_SIZE = 30
_RETRAIN_DELAY_S = 0.25


class Labelling:
    """A labelling session, for use as a context manager. A window is identified by its row in `table`.

    Args:
        study: The study's ``.toml`` file.
        window_s: The window length. The default is that of earlier answers, else the one that `train` would
            choose, else 2 s.
        features: The feature set.
        ethogram: The ethogram whose classes are offered.
        fresh: Ignore the study's annotations: do not train on them, and allow queries for their windows.
        seed: The random seed for selecting windows. An audit keeps its first seed.
        audit: A model, or its path. Ask about a stratified random sample of its windows, from which
            `write_report` corrects its budgets. These answers are stored apart, and never trained on.
        precision: The half-width of the 95% intervals that an audit aims at, as a fraction of the time.
            The default is 0.02.
        **settings: The settings of `load_study`.

    Attributes:
        study: The loaded study.
        table: The windows, with their samples and times.
        lock: Hold it to make several calls without an answer or a new plan between them.
        answers_path: The answers file.
        state: The answers and classes. Hold `lock` while using it, and then call `notify_change`.
        source: Selects the windows to query. By default it is `planner`.
        planner: The active-learning planner.
        video_warnings: The warnings about videos that are not used.
        shifted_answers: The answers whose video's clock has changed since they were given.
        ethogram: The classes, including those that answers have added.

    Raises:
        EthotagError: The study is invalid or has no windows, or another session has locked its answers.
    """

    def __init__(
        self,
        study: InputPath,
        *,
        window_s: float | None = None,
        features: str | None = None,
        ethogram: str | None = None,
        fresh: bool = False,
        seed: int = 0,
        audit: Model | InputPath | None = None,
        precision: float | None = None,
        **settings: Unpack[StudyKeywords],
    ) -> None:
        path = Path(study)
        if path.suffix.lower() != ".toml" or not path.is_file():
            load_study(path, **settings)  # Raises a more specific error for common mistakes.
            raise EthotagError(
                "labelling needs a study file",
                "Create one with `ethotag init DIR`",
                path,
                code=ErrorCode.INVALID_ARGUMENT,
            )
        model = None if audit is None else load_model(audit)
        check_audit_options(model, precision, window_s=window_s, features=features, ethogram=ethogram)
        with ExitStack() as on_failure:
            self._file = AnswerFile(path, get_audit_id(model) if model else None)
            on_failure.callback(self._file.close)
            self.study = load_study(path, **settings)
            if model:
                self.study = prepare_study(model, self.study, self._file.log)
                classes, spec, fresh = build_audit_ethogram(model), model.spec, True
            else:
                classes = select_ethogram(self.study, ethogram)
                if not self.study.answered_window_s:
                    window_s = window_s or self._file.log.exported_window_s
                window_s = window_s or choose_default_window_s(self.study, classes)
                spec = build_window_spec(self.study, window_s)
                self._features = FeatureSet.trace(features or DEFAULT_FEATURES, spec).saturate_values()
            with collect_diagnostics() as self.video_warnings:
                videos = find_videos(self.study)
            for diagnostic in self.video_warnings:
                emit_diagnostic(diagnostic)
            self.table = read_windows(self.study, spec, None if fresh else classes, videos)
            self._audit: AuditSampler | None = None
            if model:
                setup, precision = self._file.log.audit_setup, precision or DEFAULT_PRECISION
                self._audit = AuditSampler(
                    model, self.study, self.table, self._file.path, setup.seed if setup else seed, precision
                )
            self.state = LabelState(self.study, self.table, classes, self._file)
            if self._audit:
                self._audit.save_coverage(self.state)
            on_failure.pop_all()
        self._annotated_counts = np.bincount(self.table.annotated[self.table.annotated >= 0]).tolist()
        self._seed = seed
        self.source: WindowSource = self._audit or self.planner
        self.shifted_answers = find_shifted_answers(self.study)
        self._plan, self._plan_classes = QueryPlan(), self.ethogram.classes
        self._rng = np.random.default_rng(seed)
        self._current_row: int | None = None
        self._planned_revision = -1
        self._trainer: threading.Thread | None = None
        self._closed = False
        self.lock = threading.Condition()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self._closed = True
            self.lock.notify_all()
        if self._trainer:
            self._trainer.join()
        self._file.close()

    @cached_property
    def planner(self) -> QueryPlanner:
        """Selects the next windows to ask about."""
        return QueryPlanner(self.table, self._features, self._seed)

    @property
    def answers_path(self) -> Path:
        """The file in which answers are stored."""
        return self._file.path

    @property
    def ethogram(self) -> Ethogram:
        """The current classes and their labels."""
        return self.state.classes.ethogram

    def is_open(self, row: int) -> bool:
        """Test whether a window can be queried.

        Args:
            row: The window's row.

        Returns:
            Whether it is eligible, and has been neither answered nor skipped.
        """
        return bool(self.state.open[row])

    def select_batch(self, count: int = _DEFAULT_PLAN_SIZE) -> list[int]:
        """Retrain the classifier and select windows to label.

        Args:
            count: The number of windows.

        Returns:
            Their rows, in descending order of priority.
        """
        with self.lock:
            snapshot, revision = self.state.get_snapshot(), self.state.revision
            classes = self.ethogram.classes
        with start_task("Choosing windows", None), threadpool_limits(1):
            plan = self.source.make_plan(snapshot, count)
        with self.lock:
            self._plan, self._plan_classes, self._planned_revision = plan, classes, revision
        return plan.rows

    def start_background_training(self) -> None:
        """Start a thread that retrains after every answer."""
        self.select_batch()
        self._trainer = threading.Thread(target=self._run_training_loop, daemon=True)
        self._trainer.start()

    def get_current_row(self) -> int | None:
        """Get the window to query, without waiting for retraining. It is the same until it is answered.

        Returns:
            Its row, or None if no window is left.
        """
        with self.lock:
            if self._audit:
                return self._audit.find_next_row(self.state)
            if self._current_row is None or not self.is_open(self._current_row):
                self._current_row = next(filter(self.is_open, self._plan.rows), None)
            if self._current_row is None and not self._plan.is_exhaustive and self.state.open.any():
                self._current_row = int(self._rng.choice(np.flatnonzero(self.state.open)))
            return self._current_row

    def suggestion(self, row: int) -> str | None:
        """Get the predicted class of a window.

        Args:
            row: The window's row.

        Returns:
            The class name, or None if the latest plan has no prediction for the window.
        """
        with self.lock:
            index = self._plan.suggestions.get(row)
            return None if index is None else self.state.classes.find_class(self._plan_classes[index])

    def record_answers(self, labels: Mapping[int, str | None], client: str | None = None) -> None:
        """Record answers as one change, and sync them to disk.

        Args:
            labels: For each row, a class name, which may be new, or None to skip the window.
            client: The browser tab that makes the change.

        Raises:
            EthotagError: A window cannot be queried, or a class name is invalid.
        """
        with self.lock:
            if not all(0 <= row < len(self.table) and self.is_open(row) for row in labels):
                raise EthotagError(
                    "a window in `labels` does not exist or is not open for an answer",
                    code=ErrorCode.INVALID_ARGUMENT,
                )
            if self._audit and not labels.keys() <= {*self._plan.rows, self.get_current_row()}:
                cause = "a window in `labels` was not drawn by the audit"
                remedy = "Take rows from `select_batch` or `get_current_row`"
                raise EthotagError(cause, remedy, code=ErrorCode.INVALID_ARGUMENT)
            answers = [self.state.make_answer([row], name) for row, name in labels.items()]
            summary = f"Saved {len(answers):,} answers"
            if len(answers) == 1:
                summary = f"Saved {answers[0].label}" if answers[0].label else "Skipped"
            if answers:
                self.state.save_answers(answers, summary=summary, client=client)
                self.notify_change()

    def undo(self, client: str | None = None) -> None:
        """Undo the last change, even one from an earlier session. A window that this reopens is queried next.

        Args:
            client: Undo the last change of this browser tab, and none of another tab.

        Raises:
            EthotagError: There is nothing to undo, or a later change affects the same answers.
        """
        with self.lock:
            reverted = next(filter(None, self.state.undo(client).answers.values()), None)
            rows = self.state.find_rows(reverted).tolist() if reverted else []
            self._current_row = next(filter(self.is_open, rows), self._current_row)
            self.notify_change()

    def redo(self, client: str | None = None) -> None:
        """Repeat the change that was last undone.

        Args:
            client: The browser tab that undid it.

        Raises:
            EthotagError: There is nothing to redo, or a later change affects the same answers.
        """
        with self.lock:
            self.state.redo(client)
            self.notify_change()

    def realign_answers(self, realign: Literal["move", "keep"], client: str | None = None) -> None:
        """Resolve `shifted_answers`, as one change.

        Args:
            realign: ``move`` puts each answer on the windows nearest to the frames that were labelled.
                ``keep`` confirms the samples that it labels now.
            client: The browser tab that makes the change.

        Raises:
            EthotagError: `realign` is invalid, or no answer is affected.
        """
        with self.lock:
            realign_answers(self.state, self.table, self.get_unresolved_shifts(), realign, client)
            self.notify_change()

    def get_unresolved_shifts(self) -> list[ShiftedAnswer]:
        """List the `shifted_answers` that have not been realigned or deleted.

        Returns:
            Each with its current label.
        """
        answers = self.state.log.answers
        return [
            item._replace(answer=answers[item.answer.id])
            for item in self.shifted_answers
            if item.answer.id in answers and answers[item.answer.id].video_s == item.answer.video_s
        ]

    def get_progress(self, client: str | None = None) -> LabellingProgress:
        """Summarise the session.

        Args:
            client: The browser tab whose undo and redo are described.

        Returns:
            The numbers of answers, skips and remaining windows, and the stopping advice.
        """
        with self.lock:
            progress = summarize_progress(self.state, self._annotated_counts, self._plan.agreement, client)
            progress["training"] = self._planned_revision < self.state.revision
            if self._audit:
                audit_progress, progress["advice"] = self._audit.get_progress(self.state)
                progress["audit"], progress["stop"] = audit_progress, not audit_progress["answers_needed"]
            return progress

    def notify_change(self) -> None:
        """Wake the background training after a change to `state`. The caller holds `lock`."""
        if self._audit:
            self._audit.save_coverage(self.state)
        self.lock.notify_all()

    def _run_training_loop(self) -> None:
        while True:
            with self.lock:
                self.lock.wait_for(lambda: self._closed or self._planned_revision < self.state.revision)
                # Delay retraining, so that the next window and its video load first.
                if self.lock.wait_for(lambda: self._closed, _RETRAIN_DELAY_S):
                    return
            try:
                self.select_batch()
            except MemoryError:
                logging.getLogger(__name__).warning("Retraining ran out of memory. Answers are still saved.")
                self._planned_revision = self.state.revision
