import os
import subprocess
import sys

import pytest

from systolix_model.support.telemetry import TELEMETRY_VARIABLES


@pytest.mark.parametrize(
    ("user_variables", "expected"), [({}, "1"), (dict.fromkeys(TELEMETRY_VARIABLES, "0"), "0")]
)
def test_import_disables_telemetry_unless_variables_are_set(user_variables, expected):
    environment = {
        name: value for name, value in os.environ.items() if name not in TELEMETRY_VARIABLES
    }
    code = (
        "import os, systolix_model, huggingface_hub.constants as hub\n"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], int(hub.HF_HUB_DISABLE_TELEMETRY))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], env=environment | user_variables)
    assert output.decode().split() == [expected] * 2
