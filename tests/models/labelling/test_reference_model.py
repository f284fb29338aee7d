"""Seeded sequences of actions from two tabs, against a model that stores whole snapshots."""

import csv
import random
from contextlib import ExitStack

import pytest

from ethotag.models.labelling.batches import import_answers
from ethotag.models.labelling.server import make_app
from ethotag.models.labelling.window_ids import encode_window_id

from .helpers import open_study, read_stored_answers

NAMES, ROW_COUNT = ["walk", "rest", "dig", "eat", "run"], 25


class ReferenceModel:
    """`state` maps a row to its label and last imported text, and a class name to its key."""

    def __init__(self):
        self.state, self.changes, self.redo_stacks = {}, [], {"a": [], "b": [], None: []}

    def add_class(self, name):
        self.state.setdefault(name, next(key for key in "123456" if key not in self.state.values()))

    def apply_change(self, tab, values):
        self.changes.append({"tab": tab, "old": {key: self.state.get(key) for key in values}, "new": values})
        self.redo_stacks[tab] = []
        self.state = {key: value for key, value in (self.state | values).items() if value}

    def toggle_change(self, tab, is_undo):
        """Undo or redo, and return whether that is allowed."""
        if is_undo:
            changes = [item for item in self.changes if item["tab"] in (tab, None) and not item.get("undone")]
        else:
            changes = [item for item in self.redo_stacks[tab] if item["undone"]]
        if not changes:
            return False
        change = changes[-1]
        expected, values = (change["new"], change["old"]) if is_undo else (change["old"], change["new"])
        state = {key: value for key, value in (self.state | values).items() if value}
        keys = [value for key, value in state.items() if key in NAMES]
        if (
            any(self.state.get(key) != value for key, value in expected.items())
            or any(value[0] and value[0] not in state for key, value in state.items() if key not in NAMES)
            or len(set(keys)) < len(keys)
        ):
            return False
        self.state, change["undone"] = state, is_undo
        if is_undo:
            self.redo_stacks[tab].append(change)
        else:
            self.redo_stacks[tab] = [item for item in self.redo_stacks[tab] if item is not change]
        return True


class Driver:
    def __init__(self, study, sessions):
        self.study, self.sessions, self.model = study, sessions, ReferenceModel()
        self.restart_server()

    def restart_server(self):
        self.sessions.close()
        self.labelling = self.sessions.enter_context(open_study(self.study, animal="cow1"))
        self.client = make_app(self.labelling, 80, "token").test_client()
        self.run_id = self.client.get("/state?token=token").json["window"]["id"].partition("-")[0]

    def post_request(self, tab, path, **body):
        return self.client.post(f"/{path}?token=token&client={tab}", json=body).status_code == 200

    def get_window(self, row):
        return self.labelling.state.make_answer([row], None)

    def answer_window(self, tab, row, label):
        previous = self.model.state.get(row)
        fields = {"answer": self.get_window(row).id, "previous_label": previous[0]} if previous else {}
        assert self.post_request(tab, "answer", window=f"{self.run_id}-{row}", label=label, **fields)
        if label:
            self.model.add_class(label)
        self.model.apply_change(tab, {row: (label, previous and previous[1])})

    def change_class(self, tab, name, new_name):
        state = self.model.state
        action = "rename" if new_name else "delete"
        assert self.post_request(tab, "class", action=action, name=name, value=new_name or "") == (
            name in state
        )
        if name in state:
            rows = [row for row in range(ROW_COUNT) if row in state and state[row][0] == name]
            values = {row: new_name and (new_name, state[row][1]) for row in rows} | {name: None}
            if new_name and (new_name == name or new_name not in state):
                values[new_name] = state[name]
            self.model.apply_change(tab, values)

    def import_labels(self, labels):
        with (path := self.study.with_name("batch.csv")).open("w", newline="") as file:
            rows = [(encode_window_id(self.get_window(row)), label) for row, label in labels.items()]
            csv.writer(file).writerows([("window", "label"), *rows])
        import_answers(self.labelling, path)
        state = self.model.state
        values = {row: (text, text) for row, text in labels.items() if state.get(row, (0, 0))[1] != text}
        for label, _ in values.values():
            self.model.add_class(label)
        if values:
            self.model.apply_change(None, values)

    def kill_during_write(self):
        if self.labelling.answers_path.exists():
            with self.labelling.answers_path.open("ab") as file:
                file.write(b'{"type":"change","summary":"Saved walk","answers":[{"log":"lo')
        self.restart_server()


@pytest.mark.parametrize("seed", range(3))
def test_stored_labels_equal_reference_model(make_study, seed):
    rng, study, previous_content = random.Random(seed), make_study(), b""
    with ExitStack() as sessions:
        driver = Driver(study, sessions)
        for _ in range(250):
            tab = rng.choice("ab")
            match rng.choices(["answer", "class", "undo", "redo", "import", "kill"], [10, 3, 7, 4, 2, 1])[0]:
                case "answer":
                    driver.answer_window(tab, rng.randrange(ROW_COUNT), rng.choice([*NAMES, None]))
                case "class":
                    driver.change_class(tab, rng.choice(NAMES), rng.choice([*NAMES, None]))
                case "import":
                    driver.import_labels({rng.randrange(ROW_COUNT): rng.choice(NAMES) for _ in range(3)})
                case "kill":
                    driver.kill_during_write()
                case action:
                    assert driver.post_request(tab, action) == driver.model.toggle_change(
                        tab, action == "undo"
                    )
            state = driver.model.state
            assert {answer["start_s"]: answer["label"] for answer in read_stored_answers(study)} == {
                driver.get_window(row).start_s: value[0] for row, value in state.items() if row not in NAMES
            }
            assert {item["name"]: item["key"] for item in driver.labelling.get_progress()["classes"]} == {
                name: key for name, key in state.items() if name in NAMES
            }
            if driver.model.changes:
                content = driver.labelling.answers_path.read_bytes()
                assert content.startswith(previous_content)
                previous_content = content[: content.rindex(b"\n") + 1]
