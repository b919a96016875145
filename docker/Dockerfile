FROM python:3.12-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /src
COPY . .
RUN uv venv /opt/streamrec \
 && uv pip install --python /opt/streamrec --no-cache --compile-bytecode --torch-backend cpu --constraint constraints.txt .

FROM python:3.12-slim
COPY --from=build /opt/streamrec /opt/streamrec
RUN useradd --uid 10001 --create-home streamrec && install -d -o streamrec /data
ENV PATH=/opt/streamrec/bin:$PATH \
    STREAMREC_STATE=/data/state \
    NUMBA_CACHE_DIR=/data/kernels
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8080
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]
ENTRYPOINT ["streamrec"]
CMD ["worker", "--http", "0.0.0.0:8080"]
