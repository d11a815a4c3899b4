# One image for the agent, the monitor, Mosquitto and the placeholder pods.
# See docs/guides/install-on-kubernetes.md.

# Any Debian or Ubuntu image whose python3 is 3.11 or later.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS system
# pyverbs is for the RDMA probes, and gRPC needs libstdc++.
RUN apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        ca-certificates ibverbs-providers libstdc++6 mosquitto python3 python3-pyverbs python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --no-create-home --home-dir /tmp --no-log-init railwatch

FROM system AS wheel
COPY . /source
RUN python3 -m venv /build && /build/bin/pip wheel --quiet --no-cache-dir --no-deps --wheel-dir /wheel /source

FROM system
# More Python packages. Health checks need torch.
ARG PACKAGES=""
# The dependencies have a layer of their own, which a change to the source does not rebuild.
COPY pyproject.toml constraints.txt /usr/share/railwatch/
RUN cd /usr/share/railwatch \
    && python3 -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
print(*p["dependencies"], *p["optional-dependencies"]["kubernetes"], sep="\n")' > requirements.txt \
    && python3 -m venv /opt/railwatch \
    && /opt/railwatch/bin/pip install --quiet --no-cache-dir -c constraints.txt -r requirements.txt ${PACKAGES}
COPY --from=wheel /wheel /usr/share/railwatch/
RUN /opt/railwatch/bin/pip install --quiet --no-cache-dir --no-deps /usr/share/railwatch/*.whl
ENV PATH=/opt/railwatch/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8
# A number, so that Kubernetes can tell that it is not root. The chart runs only the agent as root.
USER 65532:65532
CMD ["railwatch", "--help"]
