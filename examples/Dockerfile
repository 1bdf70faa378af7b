# The embedder as an image, from the lock of its fleet. See docs/guides/image.md.
# Take the distribution of your hosts, so that the lock's Python is the image's own.
FROM ubuntu:24.04 AS base
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3 ca-certificates rsync \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home embedder

FROM base AS tool
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY --from=ort-gpu pyproject.toml README.md /tool/
COPY --from=ort-gpu src /tool/src
RUN python3 -m venv /tool/env && /tool/env/bin/pip install /tool
# A build sees no GPU, so it is told the oldest driver that the image must serve.
ARG DRIVER=580.65.06
WORKDIR /build
RUN printf '%s\n' > image.py \
    "image = [('@local', dict(" \
    "  ort_requirements='embedder', ort_files={'model': 'embedder/model'}, ort_locks='locks'," \
    "  ort_require_gpu=False, ort_assume={'driver': '$DRIVER'}))]"

# Everything but the code, for which an empty package stands in.
FROM tool AS dependencies
COPY fleet/locks locks
COPY embedder/model embedder/model
COPY embedder/pyproject.toml embedder/uv.loc[k] embedder/
RUN mkdir -p embedder/src/embedder && touch embedder/src/embedder/__init__.py \
 && /tool/env/bin/ort-gpu deploy -y image.py --data ort_check=null

# The stack is made again in the same place, from the files that the first deploy has cached.
FROM dependencies AS release
COPY embedder/src embedder/src
RUN rm -r /opt/ort-gpu/default && /tool/env/bin/ort-gpu deploy -y image.py

# The first rsync makes the large layer. The second writes only the files that differ from it.
# Of the tool's own folder, the image needs at most a Python that was installed there.
# Each COPY tells the builder's cache that a stage has changed, which a mount may not.
FROM base
COPY --from=dependencies /opt/ort-gpu/default/generations/1/manifest.json /opt/ort-gpu/default/generations/1/
RUN --mount=from=dependencies,source=/opt/ort-gpu,target=/from \
    rsync -aH --include=/.ort-gpu/python --exclude='/.ort-gpu/*' /from/ /opt/ort-gpu/
COPY --from=release /opt/ort-gpu/default/generations/1/manifest.json /opt/ort-gpu/default/generations/1/
RUN --mount=from=release,source=/opt/ort-gpu/default,target=/from \
    rsync -a --delete /from/ /opt/ort-gpu/default/
ENV PATH=/opt/ort-gpu/default/current/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
EXPOSE 8000
ENTRYPOINT ["/bin/sh", "-c", "ort-verify --quick >&2 && exec \"$@\"", "start"]
CMD ["embedder", "--host", "0.0.0.0"]
