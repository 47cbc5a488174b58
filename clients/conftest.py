import json
import os
from urllib.request import ProxyHandler, build_opener

import pytest


@pytest.fixture
def testbed():
    def steer(action, text=""):
        with build_opener(ProxyHandler({})).open(f"{os.environ['TESTBED_URL']}/{action}", text.encode()) as response:
            return json.load(response)

    steer("reset")
    return steer
