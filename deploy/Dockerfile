# From the repository's root: docker build -f deploy/Dockerfile -t handoff .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin handoff

FROM python:3.12-slim-bookworm
# Sandboxed code can import only what is installed here.
RUN pip install --no-cache-dir numpy pandas matplotlib \
    && useradd --uid 10001 --create-home handoff
COPY --from=build /source/target/release/handoff /usr/local/bin/handoff
USER 10001
WORKDIR /home/handoff
# The server refuses this address until callers must authenticate, or --trust-mesh is given.
ENV HANDOFF_LISTEN=0.0.0.0:50051 HANDOFF_STORE=sqlite:/home/handoff/handoff.db
EXPOSE 50051
ENTRYPOINT ["handoff"]
CMD ["serve"]
