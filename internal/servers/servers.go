//go:build unix

// Package servers starts real servers on loopback for tests and benchmarks. Where
// a program is missing the test is skipped, or fails if CI is set.
package servers

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// A Server is a running program, which is stopped when the test ends.
type Server struct {
	Addr string // host:port

	tb      testing.TB
	dir     string
	port    string
	user    *syscall.Credential // when the test is root, whom PostgreSQL and PgBouncer refuse
	command []string
	ready   func() bool
	process *exec.Cmd
}

// Postgres starts PostgreSQL with settings such as "max_connections=20".
func Postgres(tb testing.TB, settings ...string) *Server {
	s := prepare(tb)
	data := filepath.Join(s.dir, "data")
	s.run("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--locale=C", data)
	s.command = []string{"postgres", "-D", data, "-h", "127.0.0.1", "-p", s.port, "-k", s.dir, "-F"}
	for _, setting := range settings {
		s.command = append(s.command, "-c", setting)
	}
	s.ready = func() bool {
		return s.cmd("pg_isready", "-h", "127.0.0.1", "-p", s.port, "-U", "postgres").Run() == nil
	}
	s.Start()
	return s
}

// PgBouncer starts a proxy that shares size connections to postgres among its
// clients, transaction by transaction.
func PgBouncer(tb testing.TB, postgres *Server, size int) *Server {
	s := prepare(tb)
	config := filepath.Join(s.dir, "pgbouncer.ini")
	s.check(os.WriteFile(config, fmt.Appendf(nil, `[databases]
postgres = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = %d
max_client_conn = 500
`, postgres.port, s.port, size), 0o644))
	s.command = []string{"pgbouncer", config}
	s.Start()
	return s
}

// Redis starts a Redis server that stores nothing.
func Redis(tb testing.TB) *Server {
	s := prepare(tb)
	s.command = []string{"redis-server", "--bind", "127.0.0.1", "--port", s.port, "--save", ""}
	s.Start()
	return s
}

// OpenSSL starts a TLS server, with a self-signed certificate, that answers each
// line with its reverse. It serves one connection at a time.
func OpenSSL(tb testing.TB) *Server {
	s := prepare(tb)
	s.run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=localhost", "-keyout", "key", "-out", "cert")
	s.command = []string{"openssl", "s_server", "-accept", s.Addr, "-tls1_3", "-rev", "-key", "key", "-cert", "cert"}
	s.Start()
	return s
}

// URL returns the connection string of a PostgreSQL or PgBouncer server.
func (s *Server) URL() string { return "postgres://postgres@" + s.Addr + "/postgres?sslmode=disable" }

// Start returns when the server accepts clients.
func (s *Server) Start() {
	output, err := os.Create(filepath.Join(s.dir, "output"))
	s.check(err)
	defer output.Close()
	process := s.cmd(s.command[0], s.command[1:]...)
	process.Stdout, process.Stderr = output, output
	s.check(process.Start())
	s.process = process
	for deadline := time.Now().Add(time.Minute); !s.ready(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			text, _ := os.ReadFile(output.Name())
			s.tb.Fatalf("%s did not start:\n%s", s.command[0], text)
		}
	}
}

// Stop shuts the server down, cutting its clients off.
func (s *Server) Stop() {
	if s.process != nil {
		s.check(s.process.Process.Signal(os.Interrupt))
		_ = s.process.Wait() // some report the signal as a failure
		s.process = nil
	}
}

func prepare(tb testing.TB) *Server {
	s := &Server{tb: tb}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.check(err)
	s.Addr, s.port = listener.Addr().String(), strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	s.check(listener.Close())
	s.ready = func() bool {
		c, err := net.Dial("tcp", s.Addr)
		return err == nil && c.Close() == nil
	}

	s.dir, err = os.MkdirTemp("", "cistern") // t.TempDir's parent is closed to other users
	s.check(err)
	tb.Cleanup(func() {
		s.Stop()
		s.check(os.RemoveAll(s.dir))
	})
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		s.check(err)
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		s.check(os.Chown(s.dir, uid, gid))
		s.user = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	return s
}

func (s *Server) run(program string, args ...string) {
	if text, err := s.cmd(program, args...).CombinedOutput(); err != nil {
		s.tb.Fatalf("%s: %v\n%s", program, err, text)
	}
}

func (s *Server) cmd(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(s.find(program), args...)
	cmd.Dir, cmd.SysProcAttr = s.dir, &syscall.SysProcAttr{Credential: s.user}
	return cmd
}

// find also looks where Debian keeps programs that are not on a user's PATH.
func (s *Server) find(program string) string {
	places, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + program)
	for _, place := range append(places, program, "/usr/sbin/"+program) {
		if path, err := exec.LookPath(place); err == nil {
			return path
		}
	}
	if os.Getenv("CI") != "" {
		s.tb.Fatalf("%s is not installed, and CI may not skip this test", program)
	}
	s.tb.Skipf("skipped: %s is not installed", program)
	return ""
}

func (s *Server) check(err error) {
	if err != nil {
		s.tb.Helper()
		s.tb.Fatal(err)
	}
}
