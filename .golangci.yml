version: "2"

linters:
  enable:
    - depguard
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - nilnesserr
    - noctx
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    errcheck:
      # Closing or removing what was only read, or is being thrown away.
      exclude-functions: [os.Remove, os.RemoveAll]
    # Imports run one way: main, factory, actions, then cdc and lakehouse, then schema.
    depguard:
      rules:
        main:
          files: ["${base-path}/main.go"]
          allow: [$gostd, lakesync/factory]
        factory:
          files: ["${base-path}/factory/**"]
          deny: [{pkg: lakesync/integration}]
        actions:
          files: ["${base-path}/actions/**"]
          list-mode: lax
          allow: [lakesync/cdc/logreader, lakesync/cdc/cdctest]
          deny:
            - {pkg: lakesync/factory}
            - {pkg: lakesync/integration}
            - {pkg: lakesync/cdc/, desc: one engine serves every source}
        cdc:
          files: ["${base-path}/cdc/**"]
          deny:
            - {pkg: lakesync/factory}
            - {pkg: lakesync/actions}
            - {pkg: lakesync/lakehouse}
            - {pkg: lakesync/integration}
            - {pkg: github.com/apache/iceberg-go, desc: a source knows nothing of Iceberg}
        lakehouse:
          files: ["${base-path}/lakehouse/**"]
          deny: [{pkg: lakesync/factory}, {pkg: lakesync/actions}, {pkg: lakesync/cdc}, {pkg: lakesync/integration}]
        schema:
          files: ["${base-path}/schema/**"]
          list-mode: lax
          allow: [lakesync/schema]
          deny: [{pkg: lakesync/}, {pkg: os, desc: schema does no I/O}, {pkg: net, desc: schema does no I/O}]
  exclusions:
    rules:
      # The tests of every package take their seed from one place.
      - linters: [depguard]
        path: _test\.go$
        text: lakesync/integration/testseed
      - linters: [errcheck]
        source: ^\s*defer \S+\.Close\((ctx)?\)$

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [lakesync]
