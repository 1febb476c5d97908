# From the repository's root: docker build -f deploy/kubernetes/Dockerfile -t spadger .

# This image has the C compiler that the TLS library needs.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp --no-create-home spadger
COPY --from=build /src/target/release/spadger /usr/local/bin/spadger
USER 10001:10001
WORKDIR /tmp
# Process 1 inherits what commands leave behind, and tini reaps it.
ENTRYPOINT ["tini", "--", "spadger"]
