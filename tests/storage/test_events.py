import math

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from stalwart.storage.events import EventFile, scalar_event


def test_a_new_writer_cuts_the_file_back_and_any_number_can_be_written(tmp_path):
    path = tmp_path / "events"
    EventFile(path, 1.0).append(scalar_event(2.0, step, {"a": 1}) for step in range(9))
    again = EventFile(path, 1.0)
    again.append([scalar_event(2.0, 0, {"a": 0.0})])
    again.append([scalar_event(3.0, 2**31, {"a": -1e300})])
    header, *events = LegacyEventFileLoader(str(path)).Load()
    assert header.file_version == "brain.Event:2"
    read = [(event.step, event.summary.value[0].simple_value) for event in events]
    assert read == [(0, 0), (2**31, -math.inf)]
