version: v2
modules:
  - path: protos
lint:
  use: [STANDARD]
  # Other tools' schemas keep those tools' conventions.
  ignore: [protos/railwatch/formats]
breaking:
  use: [WIRE_JSON]
