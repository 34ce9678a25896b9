# One image for the server and the workers. See docs/guide/service.md.
FROM python:3.11-slim-bookworm AS build
COPY . /source
RUN python -m venv /opt/tunewell && /opt/tunewell/bin/pip install --no-cache-dir \
    --requirement /source/requirements/image.txt /source

FROM python:3.11-slim-bookworm
COPY --from=build /opt/tunewell /opt/tunewell
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --create-home tunewell && install -d -o tunewell -g tunewell /data
ENV PATH=/opt/tunewell/bin:$PATH TUNEWELL_DATA=/data
USER 10001
WORKDIR /home/tunewell
CMD ["tunewell", "--help"]
