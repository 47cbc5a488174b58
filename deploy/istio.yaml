apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: handoff
spec:
  hosts: [handoff]
  http:
    # No timeout is set: it would cover the whole of a stream.
    - route:
        - destination: {host: handoff}
      # Only what cannot have reached a server. The clients resume everything else themselves.
      retries: {attempts: 2, retryOn: "connect-failure,refused-stream"}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: handoff
spec:
  host: handoff
  trafficPolicy:
    # Any replica can serve any session.
    loadBalancer: {simple: LEAST_REQUEST}
    connectionPool:
      http: {http2MaxRequests: 50000}
