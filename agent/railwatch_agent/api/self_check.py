"""What an agent tells `railwatch doctor` about its own setup."""

import contextlib
import time

from railwatch import __version__
from railwatch.errors import RailwatchError
from railwatch.files.disk import is_exposed, read_text
from railwatch.readings import Kind
from railwatch.runtime import revoked
from railwatch.v1 import control_pb2 as pb
from railwatch_agent.publisher import Publisher
from railwatch_agent.sampler import Sampler


async def examine(sampler: Sampler, publisher: Publisher) -> pb.ExamineResponse:
    config = sampler.config
    kinds = {each.device.kind for each in sampler.view().devices}
    response = pb.ExamineResponse(
        status=publisher.status(), version=__version__, broker_trouble=publisher.broker_trouble
    )
    if config.slurm.drain:
        response.most_drained_share = config.slurm.most_drained_share
    with contextlib.suppress(OSError, RailwatchError):
        response.certificate = read_text(config.tls.cert) if config.tls.cert else ""
        response.revoked.extend(sorted(revoked.subjects(config.tls)))
        secrets = filter(None, (config.tls.key, config.broker.password_file))
        response.exposed_files.extend(str(path) for path in secrets if is_exposed(path))
    needs = {
        "torch": config.agent.torch_python or kinds & {Kind.GPU, Kind.NPU},
        "pyverbs": config.agent.verbs_python or Kind.RDMA in kinds,
    }
    for library, needed in needs.items():
        if needed:
            response.libraries[library] = await sampler.hardware.launcher.why_not(library)
    response.now_unix_s = time.time()
    return response
