package client_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apivip/apivip/controlplane/cluster/client"
)

func TestRepeatBacksOffUntilASuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 74*time.Second)
		defer cancel()
		began := time.Now()
		var seconds []float64
		client.Repeat(ctx, time.Minute, client.Backoff(time.Second, 3*time.Second), func() error {
			if seconds = append(seconds, time.Since(began).Seconds()); len(seconds) == 5 {
				return nil
			}
			return errors.New("refused")
		})
		if want := []float64{0, 1, 3, 6, 9, 69, 70, 72}; !slices.Equal(seconds, want) {
			t.Errorf("the attempts were at %v, want %v", seconds, want)
		}
	})
}
