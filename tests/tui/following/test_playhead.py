from mltop.tui.following.playhead import SPEEDS, Playhead
from tests.support.dashboard import alert, snapshot_of, state, training


def finished(*events):
    return snapshot_of(state("running", 0), *training(50), *events, state("finished", 50))


def test_it_shows_only_what_was_known():
    playhead = Playhead([finished(alert(30))])
    playhead.seek(20.5)
    [run] = playhead.view()
    assert (len(run.series["train/loss"]), run.state, run.alerts) == (20, "running", ())


def test_it_plays_at_its_speed_and_stops_at_the_end():
    playhead = Playhead([finished()])
    playhead.change_speed(2)
    playhead.advance(2)
    assert (playhead.speed, playhead.position) == (5, 10)
    playhead.advance(100)
    assert (playhead.position, playhead.playing) == (50, False)
    playhead.toggle()
    assert (playhead.position, playhead.playing) == (0, True)


def test_speeds_run_from_a_quarter_to_ten_thousand():
    playhead = Playhead([finished()])
    playhead.change_speed(-len(SPEEDS))
    assert playhead.speed == 0.25
    playhead.change_speed(len(SPEEDS))
    assert playhead.speed == 10_000


def test_steps_and_alerts_are_exact():
    playhead = Playhead([finished(alert(12), alert(30))])
    assert playhead.to_alert(1) and playhead.to_alert(1) and not playhead.to_alert(1)
    assert (playhead.position, playhead.playing) == (30, False)
    playhead.step(-1)
    assert playhead.view()[0].progress.done == 29
    assert playhead.to_alert(-1) and playhead.position == 12


def test_an_idle_night_is_skipped_although_sensors_ticked():
    sensors = [{"time": float(time), "values": {"system/host/cpu": 1.0}} for time in range(0, 30_000, 2)]
    playhead = Playhead([snapshot_of(*training(10), *training(30_010, first=30_000), *sensors)])
    playhead.speed = 1
    playhead.seek(10)
    playhead.advance(0.25)
    assert playhead.position == 30_000


def test_a_log_without_times_goes_by_step():
    playhead = Playhead(
        [snapshot_of(*({"step": step, "values": {"loss": 1.0}} for step in range(10, 110, 10)))]
    )
    assert (playhead.by_step, playhead.start, playhead.end) == (True, 10, 100)
    playhead.step(1)
    assert len(playhead.view()[0].series["loss"]) == 2
