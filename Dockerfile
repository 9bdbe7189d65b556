# One image for every role; the compose files give each its command.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
COPY . /source
RUN python3 -m venv /opt/sonomesh \
    && /opt/sonomesh/bin/pip install --no-cache-dir -c /source/constraints.txt /source

FROM ${BASE_IMAGE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libportaudio2 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/sonomesh /opt/sonomesh
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home sonomesh \
    && install -d -o sonomesh -m 700 /site /site/tokens
# The fusion center keeps its compiled loops in the site's volume, as the rest is read-only.
ENV PATH=/opt/sonomesh/bin:$PATH OMP_NUM_THREADS=1 NUMBA_CACHE_DIR=/site/.cache
USER 10001
ENTRYPOINT ["sonomesh"]
CMD ["--help"]
