from ethotag.host.jobs.backoff import ExponentialBackoff


def test_advance_delay_without_progress_doubles_up_to_maximum():
    backoff = ExponentialBackoff(0.25, 3)
    assert [backoff.advance_delay_s(made_progress=False) for _ in range(5)] == [0.5, 1, 2, 3, 3]


def test_advance_delay_after_progress_resets_to_initial_delay():
    backoff = ExponentialBackoff(0.25, 15)
    outcomes = (False, False, True, False)
    assert [backoff.advance_delay_s(made_progress=outcome) for outcome in outcomes] == [0.5, 1, 0.25, 0.5]
