package owners

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"rdmad/event"
	"rdmad/internal/ownerwire"
	"rdmad/internal/tick"
)

const (
	// lastCheckTimeout bounds the check of a QP that is about to fail the step.
	lastCheckTimeout = time.Second
	// askPause is the wait before an owner whose answers were rejected is asked again.
	askPause = 250 * time.Millisecond
)

// Ask is the notify-owner action. It asks the owner of a's fault to recover each of
// a.QPNs once its port is active, and succeeds once the kernel shows every one in
// RTS, replaced or closed. It is safe for concurrent use.
//
// An owner without a subscription is refused at once, but for the moment that
// subscribers need to reconnect after rdmad starts. Whatever the result, the request
// stands for as long as the QP is in error.
func (s *Server) Ask(ctx context.Context, a event.Action) event.Result {
	owner := &a.Fault.Owner
	switch {
	case owner.Birth == 0:
		return event.Result{Outcome: event.Refused, Detail: owner.Who() + " is not a process that can be asked"}
	case len(a.QPNs) == 0:
		return event.Result{Outcome: event.Refused, Detail: "no queue pair (QP) is known to be in error"}
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(a.Timeout, event.NotifyOwner.Info().Timeout))
	defer cancel()

	attempts := make([]attempt, len(a.QPNs))
	var turn tick.Turn
	for i, qpn := range a.QPNs {
		turn.Yield()
		attempts[i] = s.begin(&target{a.Fault.Subject, qpn, *owner})
	}
	if !s.subscribed(ctx, processOf(owner)) {
		return event.Result{Outcome: event.Refused, Detail: owner.Who() + " has not subscribed to recovery requests"}
	}
	for _, at := range attempts {
		if err := s.await(ctx, at); err != nil {
			detail := fmt.Sprintf("queue pair (QP) %d was not recovered: %v", at.target.qpn, err)
			return event.Result{Outcome: event.Failed, Detail: detail}
		}
	}
	what := fmt.Sprintf("queue pair (QP) %d", a.QPNs[0])
	if len(a.QPNs) > 1 {
		what = fmt.Sprintf("each of %d queue pairs (QPs)", len(a.QPNs))
	}
	detail := fmt.Sprintf("asked %s, and the kernel shows %s ready to send, replaced or closed", owner.Who(), what)
	return event.Result{Outcome: event.Succeeded, Detail: detail}
}

// An attempt is one round of asking about one QP.
type attempt struct {
	target  *target
	outcome context.Context
}

// begin asks afresh about t.
func (s *Server) begin(t *target) attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.open(t)
	r.permitted = true
	r.rejections = 0
	clear(r.asked)
	s.send(r)
	return attempt{&r.target, r.outcome}
}

// subscribed reports whether p has a subscription, or takes one within the grace.
func (s *Server) subscribed(ctx context.Context, p process) bool {
	for {
		s.mu.Lock()
		found, left := len(s.subscribers[p]) > 0, time.Until(s.graceEnds)
		s.mu.Unlock()
		if found || left <= 0 {
			return found
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(min(left, reconnectGrace/20)):
		}
	}
}

// await returns nil once the kernel has shown that the attempt's QP works or is gone.
func (s *Server) await(ctx context.Context, at attempt) error {
	var rejection contradiction
	for {
		select {
		case <-at.outcome.Done():
		case <-ctx.Done():
		}
		cause := context.Cause(at.outcome)
		switch {
		case errors.Is(cause, errConfirmed):
			return nil
		case cause == nil:
			return s.timedOut(ctx, at.target, rejection)
		case errors.Is(cause, errUnknown) && s.lastCheck(ctx, at.target) == nil:
			return nil // An owner forgets a QP that it has closed.
		case errors.As(cause, &rejection):
			// A QP can fail again between each answer and its check, which is no reason
			// to restart an owner that keeps recovering it.
			select {
			case <-ctx.Done():
				return s.timedOut(ctx, at.target, rejection)
			case <-time.After(askPause):
			}
		case errors.Is(cause, errCleared):
			// The tracker saw the QP leave ERR, which it also does halfway through a recovery.
			if _, err := s.check(ctx, at.target); err == nil {
				return nil
			}
		default:
			return cause
		}
		at = s.begin(at.target)
	}
}

// timedOut judges a QP whose owner has given no true answer, and may have acted anyway.
// Rejection is the last that there was, if any.
func (s *Server) timedOut(ctx context.Context, t *target, rejection contradiction) error {
	err := s.lastCheck(ctx, t)
	switch {
	case err == nil && rejection.claim != ownerwire.Replaced: // That the old QP is gone makes no replacement work.
		return nil
	case rejection.why != nil:
		return rejection
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.canCarry(&t.Subject) {
		return errors.New("its port did not become active in time")
	}
	return fmt.Errorf("its owner did not answer in time, and %w", err)
}

// lastCheck checks a QP, even if ctx has ended.
func (s *Server) lastCheck(ctx context.Context, t *target) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastCheckTimeout)
	defer cancel()
	_, err := s.check(ctx, t)
	return err
}
