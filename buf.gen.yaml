# Run scripts/generate, which installs these plugins and also generates the Python stubs.
version: v2
plugins:
  - local: protoc-gen-go
    out: clients/go
    opt: module=example.com/handoff/clients/go
  - local: protoc-gen-go-grpc
    out: clients/go
    opt: module=example.com/handoff/clients/go
  - local: clients/typescript/node_modules/.bin/protoc-gen-es
    out: clients/typescript/src/gen
    opt: [target=ts, import_extension=js]
