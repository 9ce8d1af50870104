//go:build unix

package integration

import (
	"context"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cistern/cistern"
	"github.com/cistern/cistern/cisterntest"
)

// scratchFiles is the factory that opens docs/factory.md.
func scratchFiles(dir string) cistern.Factory[*os.File] {
	return cistern.Factory[*os.File]{
		New: func(context.Context) (*os.File, error) { return os.CreateTemp(dir, "scratch") },
		Validate: func(_ context.Context, f *os.File) error { // a cleaner of old files may have removed it
			_, err := os.Stat(f.Name())
			return err
		},
		Reset: func(_ context.Context, f *os.File) error { // the next holder must not see this one's data
			_, err := f.Seek(0, io.SeekStart)
			return errors.Join(err, f.Truncate(0))
		},
		Destroy: func(_ context.Context, f *os.File) error { return errors.Join(f.Close(), os.Remove(f.Name())) },
	}
}

func TestTheManualsFactoryLendsOnlyEmptyFilesAndLeavesNone(t *testing.T) {
	dir, config := t.TempDir(), sized(1)
	config.ValidateAfter = cistern.Always
	pool := cisterntest.New(t, scratchFiles(dir), config)
	nothing := func(*os.File) error { return nil }
	remove := func(f *os.File) error { return os.Remove(f.Name()) }
	for _, mishap := range []func(*os.File) error{nothing, (*os.File).Close, remove, nothing} {
		require.NoError(t, pool.Do(t.Context(), func(f *os.File) error {
			_, err := f.WriteString("mine")
			require.NoError(t, err)
			text, err := os.ReadFile(f.Name())
			require.NoError(t, err)
			assert.Equal(t, "mine", string(text))
			return mishap(f)
		}))
	}
	require.NoError(t, pool.Close(t.Context()))
	assert.EqualValues(t, 3, pool.Stats().Created)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}
