"""When a scheduled check is due."""

import datetime
import time

from railwatch_monitor.cron import advance


def test_a_schedule_keeps_its_hour_and_skips_what_it_has_missed():
    def at(day, hour, minute=0):
        return time.mktime(datetime.datetime(2030, 1, day, hour, minute).timetuple())

    assert advance("3:30", 48, None, at(1, 12)) == (False, at(2, 3, 30))
    assert advance("3:30", 48, at(2, 3, 30), at(2, 3, 50)) == (True, at(4, 3, 30))
    assert advance("3:30", 48, at(2, 3, 30), at(2, 14)) == (False, at(3, 3, 30))
    assert advance("", 6, at(2, 0), at(9, 0)) == (True, at(9, 6))
    assert advance("", 6, at(30, 0), at(9, 0)) == (False, at(9, 6))
