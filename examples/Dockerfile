# An image with loopguard as its entry point. Build it from the top of the clone:
#
#   docker build -f examples/Dockerfile -t loopguard .
#
# Add your agent and your project's tools in an image that is built FROM this one. Then:
#
#   docker run --rm --cpus=1 --memory=2g --pids-limit=256 --read-only \
#     --tmpfs /tmp:rw,size=256m -v agent-home:/home/agent -v "$PWD:/work" \
#     loopguard run --memory 1500M --done 'pytest -q' -- ./agent.sh
#
# Keep loopguard's --memory below the container's, so that a hog costs one cycle and not the whole run.
# The home volume keeps the counters between starts, and an agent needs to write there.
FROM python:3.11-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY loopguard /src/loopguard
RUN pip install --no-cache-dir /src && rm -rf /src

# The user must own the mounted project: pass --build-arg UID="$(id -u)" if yours is not 1000.
ARG UID=1000
RUN useradd --create-home --uid "$UID" agent
USER agent
WORKDIR /work

# No init is needed: as PID 1, loopguard passes signals on and reaps orphans.
ENTRYPOINT ["loopguard"]
CMD ["--help"]
