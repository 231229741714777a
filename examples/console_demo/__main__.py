"""The console of a made-up support desk, with two accounts. It needs no API key, and keeps nothing.

python examples/console_demo [PORT]
"""

import logging
import sys
import threading

from conversations import play_the_last_day, resume_what_is_decided
from desk import executor

from toolrail.console import Person, run_console

PEOPLE = [
    Person("Maya Okafor", ["finance", "admin"], tenant="Fernhill"),
    Person("Tom Lindqvist", ["finance"], tenant="Fernhill"),
]

logging.getLogger("toolrail").setLevel(logging.CRITICAL)  # some of the day's calls fail on purpose
paused = play_the_last_day()
threading.Thread(target=resume_what_is_decided, args=[paused], daemon=True).start()
print("Open the second link in a private window to be both people at once.\n")
run_console(
    executor,
    *PEOPLE,
    port=int(sys.argv[1]) if sys.argv[1:] else 0,
    open_browser=sys.stdout.isatty(),
    try_role="admin",
    title="Support desk",
)
