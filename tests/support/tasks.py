"""Tasks for testing runners. Worker processes import them from here."""

import os
import signal
import sys
import time

from tokenmill.errors import InputError


class Square:
    prepared = False

    def prepare(self):
        self.prepared = True

    def __call__(self, number, report):
        report(10, number)
        time.sleep(0.02)
        return number * number, os.getpid(), self.prepared, "apache_beam" in sys.modules


def fail_on_three(number, report):
    if number == 3:
        raise InputError("three is bad")
    time.sleep(60 if number > 3 else 0)


def die_on_three(number, report):
    if number == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(60 if number > 3 else 0)


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def fail_oddly(number, report):
    raise Unpicklable("very", "odd")
