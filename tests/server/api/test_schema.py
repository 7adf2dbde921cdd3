import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error

from tests.backends import on_postgresql
from tests.serving import client_for, entry


@on_postgresql
@pytest.mark.slow
def test_no_request_that_the_schema_suggests_gets_a_500(service):
    owner = client_for(service, "owner", admin=True)
    submission = entry(service, owner, "model", 0.5)
    schema = schemathesis.openapi.from_asgi("/openapi.json", owner.app)
    operations = [found.ok() for found in schema.get_all_operations()]
    assert len(operations) > 15

    for operation in sorted(operations, key=lambda operation: operation.method == "delete"):

        @settings(max_examples=10, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy() | operation.as_strategy(GenerationMode.NEGATIVE))
        def survives(case):
            for real_id in (False, True) if "id" in (case.path_parameters or ()) else (False,):
                if real_id:
                    case.path_parameters["id"] = submission
                response = case.call(headers={"Authorization": owner.headers["Authorization"]})
                case.validate_response(response, checks=[not_a_server_error])

        survives()
