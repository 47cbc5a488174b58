// Package handoff is a client for handoff, the gRPC service for agent delegation.
// The API's messages are in the package handoffv1.
package handoff

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"example.com/handoff/clients/go/handoffv1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

// Config says how to reach a server. Its zero value is ready to use.
type Config struct {
	// Address is host:port, or https://host:port for TLS. Empty: HANDOFF_SERVER, or else 127.0.0.1:50051.
	Address string
	// Token is sent as a bearer token. Empty: HANDOFF_TOKEN.
	Token string
	// TLS turns on TLS with these settings, such as a private authority or a client certificate.
	TLS *tls.Config
	// ReconnectTimeout is how long a run waits for a server that has gone away. Zero: one minute.
	ReconnectTimeout time.Duration
	// SilenceTimeout is how long a stream may go without even a heartbeat before it counts as broken. Zero: 30 seconds.
	SilenceTimeout time.Duration
	// DialOptions are applied after the client's own.
	DialOptions []grpc.DialOption
}

// Client is a connection to a server. It has every RPC as a method, and is safe for concurrent use.
type Client struct {
	handoffv1.DelegationServiceClient
	connection       *grpc.ClientConn
	reconnectTimeout time.Duration
	silenceTimeout   time.Duration
}

// NewClient returns a client that connects on first use.
func NewClient(config Config) (*Client, error) {
	address := strings.TrimSpace(cmp.Or(config.Address, os.Getenv("HANDOFF_SERVER"), "127.0.0.1:50051"))
	target, secure := strings.CutPrefix(address, "https://")
	transport := insecure.NewCredentials()
	if secure || config.TLS != nil {
		transport = credentials.NewTLS(config.TLS)
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		// An event carries a whole output or blueprint, which the server has already bounded.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		// Pings reveal a connection that died without a word.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 200 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: maxPause},
			MinConnectTimeout: 20 * time.Second,
		}),
	}
	if token := strings.TrimSpace(cmp.Or(config.Token, os.Getenv("HANDOFF_TOKEN"))); token != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearer(token)))
	}
	target = strings.TrimRight(strings.TrimPrefix(target, "http://"), "/")
	connection, err := grpc.NewClient(target, append(options, config.DialOptions...)...)
	if err != nil {
		return nil, err
	}
	stub := handoffv1.NewDelegationServiceClient(connection)
	reconnect, silence := cmp.Or(config.ReconnectTimeout, time.Minute), cmp.Or(config.SilenceTimeout, 30*time.Second)
	return &Client{stub, connection, reconnect, silence}, nil
}

// Close ends the connection and every stream on it.
func (c *Client) Close() error { return c.connection.Close() }

// Fetch copies one version of a session's file to w, by its name.
func (c *Client) Fetch(ctx context.Context, sessionID, name string, w io.Writer) error {
	return c.fetch(ctx, &handoffv1.GetArtifactRequest{SessionId: sessionID, Name: name}, w)
}

// FetchPath copies the latest version of a path in a session's folder to w.
func (c *Client) FetchPath(ctx context.Context, sessionID, path string, w io.Writer) error {
	return c.fetch(ctx, &handoffv1.GetArtifactRequest{SessionId: sessionID, Path: path}, w)
}

func (c *Client) fetch(ctx context.Context, file *handoffv1.GetArtifactRequest, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	chunks, err := c.GetArtifact(ctx, file)
	if err != nil {
		return err
	}
	for {
		chunk, err := chunks.Recv()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		if _, err := w.Write(chunk.GetData()); err != nil {
			return err
		}
	}
}

// Attach reads files for StartRun.Attachments.
func Attach(paths ...string) ([]*handoffv1.Attachment, error) {
	var attachments []*handoffv1.Attachment
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		attachments = append(attachments, &handoffv1.Attachment{Name: filepath.Base(path), Data: data})
	}
	return attachments, nil
}

type bearer string

func (token bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(token)}, nil
}

// RequireTransportSecurity is false because in a mesh TLS is the sidecar's job.
func (bearer) RequireTransportSecurity() bool { return false }
