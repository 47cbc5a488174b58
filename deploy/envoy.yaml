static_resources:
  listeners:
    - address:
        socket_address: {address: 127.0.0.1, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: handoff
                # The server sends a heartbeat after 10 seconds of silence.
                stream_idle_timeout: 60s
                route_config:
                  virtual_hosts:
                    - name: handoff
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          # The default, 15 seconds, would cut off a run once its caller has closed the request side.
                          route: {cluster: handoff, timeout: 0s}
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: handoff
      type: STRICT_DNS
      lb_policy: LEAST_REQUEST
      # The default allows 1,024 open streams.
      circuit_breakers:
        thresholds: [{max_requests: 50000}]
      health_checks:
        - {timeout: 1s, interval: 2s, unhealthy_threshold: 1, healthy_threshold: 1, grpc_health_check: {}}
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: handoff
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 50051}
