# From the repository root: docker build -f cluster/Dockerfile -t IMAGE .
FROM python:3.11-slim-bookworm

# wget: KubeRay's probes. openssh-client, rsync: the cluster launcher. procps: ps, for both.
# Not pinned, since Debian removes superseded versions from its archive.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

# No virtual environment: the launcher uses a login shell, which resets PATH.
# ray[default] has the dashboard that takes KubeRay's jobs. boto3 lets an AWS head start workers.
# It follows the botocore that s3fs chose: asked for together, they make pip backtrack.
WORKDIR /opt/batchbrew
COPY pyproject.toml README.md LICENSE ./
COPY src src
# The versions are bounded in pyproject.toml, which hadolint does not read.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[s3,molecules]" "ray[default]>=2.61,<3" \
    && botocore=$(python -c "import botocore; print(botocore.__version__)") \
    && pip install --no-cache-dir "boto3==$botocore" "botocore==$botocore"

# The launcher mounts files that belong to the host's first user, 1000. It finds the home folder
# in the image's HOME, and puts the token in .ray, which Docker would otherwise create for root.
RUN useradd --create-home --uid 1000 --shell /bin/bash batchbrew \
    && install -d -o batchbrew -g batchbrew -m 700 /home/batchbrew/.ray
ENV HOME=/home/batchbrew \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled:
USER 1000
WORKDIR /home/batchbrew

# No ENTRYPOINT: the launcher starts the container with `bash` as its command.
CMD ["batchbrew", "--help"]
