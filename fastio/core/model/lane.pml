/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The lane protocol of body/lane.h, writer.h and rxsync.c, with the sleep word.
 *
 * Two senders share one receiver. The victim may be stopped for good at any
 * step; it may then be declared dead, and the daemon recovers after it. Each
 * step has at most one store that another can see, all in one total order: the
 * C has a fence wherever a store is followed by a load that depends on that.
 *
 * Checked throughout: each frame that the port reads is the sender's next one,
 * so none is repeated, lost after it was published, or overwritten early.
 * Checked when nothing can move: see the end of init.
 *
 * VICTIM_CALLS and HEALTHY_CALLS say how many syncs each sender makes.
 * Each WITHOUT_ macro takes one guard out, and the check must then fail.
 */
#define CHUNKS 3
#define ROOM 2 /* frames in a chunk */
#define VICTIM 0
#define HEALTHY 1
#define NONE CHUNKS
#define OWNER(sender, turn) (1 + (sender) * 8 + (turn))
#define SENDER(word) (((word) - 1) / 8)

mtype = { closed, open, busy };

typedef Place {
	byte turn, chunk, frames
};

/* Shared. */
byte owner[CHUNKS], frames_before[CHUNKS];
byte data[CHUNKS * ROOM]; /* a frame is its sender and number */
mtype claim[2] = closed;
Place published[2];
bool listed[2]; /* the C calls it active */
bool sleeps, bell;

/* For the checks. */
bool recovered, finished;
byte sent[2], received[2];

inline copy(to, from)
{
	to.turn = from.turn; to.chunk = from.chunk; to.frames = from.frames
}

inline find(who, nth, found)
{
	found = (owner[0] == OWNER(who, nth) -> 0 :
		 (owner[1] == OWNER(who, nth) -> 1 : (owner[2] == OWNER(who, nth) -> 2 : NONE)))
}

/* Comes before each of a sender's stores. */
inline may_stop()
{
	if
	:: me == VICTIM -> goto stop
	:: true
	fi
}

inline publish()
{
	may_stop();
	d_step {
		if
		:: unpublished -> copy(published[me], at); sent[me] = sent[me] + unpublished; unpublished = 0; wrote = true
		:: else
		fi
	}
}

/* fastio_port_recover(), and the daemon's ringing afterwards. */
inline recover()
{
	if
	:: claim[me] != closed ->
#ifndef WITHOUT_REPAIR
		d_step {
			find(me, published[me].turn + 1, chunk);
			if
			:: chunk != NONE -> owner[chunk] = 0
			:: else
			fi;
			chunk = 0
		}
#endif
		claim[me] = closed;
		listed[me] = true
	:: else
	fi;
	d_step { bell = true; recovered = true }
}

/* Calls to txsync: of one frame, then of two, and so on. */
proctype Sender(byte me; byte calls)
{
	Place at;
	byte call, left, chunk, unpublished;
	bool appends, wrote;

	do
	:: atomic { call == calls -> finished = finished || me == HEALTHY; goto stop }
	:: atomic {
		call < calls -> may_stop();
		call++; left = call; appends = claim[me] == open; claim[me] = busy; copy(at, published[me])
	   }
	   do
	   :: atomic {
		left && appends && at.frames < ROOM -> may_stop();
		data[at.chunk * ROOM + at.frames] = OWNER(me, sent[me] + unpublished);
		at.frames++; unpublished++; left--
	      }
	   :: atomic { left && !(appends && at.frames < ROOM) -> publish() }
	      atomic {
		may_stop();
		chunk = (!owner[0] -> 0 : (!owner[1] -> 1 : (!owner[2] -> 2 : NONE)));
		if
		:: chunk == NONE -> left = 0 /* dropped */
		:: else -> owner[chunk] = OWNER(me, at.turn + 1)
		fi
	      }
	      atomic {
		may_stop();
		if
		:: chunk != NONE ->
			frames_before[chunk] = at.frames; listed[me] = true;
			at.turn++; at.chunk = chunk; at.frames = 0; appends = true
		:: else
		fi;
		chunk = 0
	      }
	   :: !left -> break
	   od;
	   atomic { publish() }
	   atomic { may_stop(); claim[me] = (appends -> open : closed); appends = false; at.turn = 0; at.chunk = 0; at.frames = 0 }
#ifndef WITHOUT_ACTIVATION
	   atomic { may_stop(); listed[me] = listed[me] || wrote }
#endif
	   atomic { may_stop(); bell = bell || (wrote && sleeps); wrote = false }
	od;
stop:
	atomic { at.turn = 0; at.chunk = 0; at.frames = 0; call = 0; left = 0; chunk = 0; unpublished = 0; appends = false; wrote = false }
	if
	:: me == VICTIM && calls -> recover()
	:: true
	fi
}

/* The port reads what it was shown at some later time, and only then gives it back. */
chan ring = [2] of { byte, bit };
bool retired[CHUNKS];

inline retire(place)
{
	d_step { retired[place.chunk] = retired[place.chunk] || owner[place.chunk] == OWNER(from, place.turn) }
}

inline read_lane()
{
	d_step { copy(end, published[from]) }
	do
	:: d_step {
		next = NONE; frames = end.frames;
		if
		:: taken[from].turn != end.turn -> find(from, taken[from].turn + 1, next); frames = frames_before[next]
		:: else
		fi;
		do
		:: taken[from].frames < frames && len(ring) < 2 ->
			ring ! taken[from].chunk * ROOM + taken[from].frames, from; taken[from].frames++; moved = true
		:: else -> break
		od;
		skip
	   };
	   if
	   :: taken[from].frames != frames -> break
	   :: taken[from].frames == frames && next != NONE ->
		retire(taken[from]);
		d_step { taken[from].turn++; taken[from].chunk = next; taken[from].frames = 0 }
	   :: taken[from].frames == frames && next == NONE ->
		/* It always tries to close, which is the hardest case. */
		d_step {
#ifdef WITHOUT_BUSY
			claim[from] = closed;
#endif
			claim[from] = (claim[from] == open -> closed : claim[from]); next = (claim[from] == closed -> 0 : NONE)
		};
		if
		:: next == NONE
		:: else ->
			listed[from] = false;
			if
#ifndef WITHOUT_SECOND_LOOK
			:: published[from].turn != end.turn || published[from].frames != end.frames -> listed[from] = true
#endif
			:: else -> retire(end)
			fi
		fi;
		break
	   fi
	od;
	/* Dead values would only multiply the states. */
	atomic { end.turn = 0; end.chunk = 0; end.frames = 0; next = 0; frames = 0 }
}

inline free_chunks()
{
	atomic {
		for (next : 0 .. CHUNKS - 1) {
			owner[next] = (retired[next] -> 0 : owner[next]); retired[next] = false
		};
		next = 0
	}
}

proctype Receiver()
{
	Place taken[2], end;
	byte from, next, frames;
	bool moved;

	do
	:: for (from : 0 .. 1) {
		if
		:: listed[from] -> read_lane()
		:: else
		fi
	   };
#ifdef WITHOUT_HOLDING
	   free_chunks();
#endif
	   do
	   :: d_step { ring ? next, from -> assert(data[next] == OWNER(from, received[from])); received[from]++; data[next] = 0; next = 0; from = 0 }
	   :: empty(ring) -> break
	   od;
	   free_chunks();
	   if
	   :: moved -> d_step { moved = false; sleeps = false }
#ifdef WITHOUT_LAST_LOOK
	   :: !moved && !sleeps -> sleeps = true; bell -> d_step { bell = false; sleeps = false }
#else
	   :: !moved && !sleeps -> sleeps = true
#endif
	   :: !moved && sleeps -> bell -> d_step { bell = false; sleeps = false }
	   fi
	od
}

init
{
	byte chunk, pinned;

	atomic { run Receiver(); run Sender(VICTIM, VICTIM_CALLS); run Sender(HEALTHY, HEALTHY_CALLS) }
	timeout;
	d_step {
		/* The victim stalled nobody, and no wake-up was lost. */
		assert(finished && received[HEALTHY] == sent[HEALTHY]);
		for (chunk : 0 .. CHUNKS - 1) {
			pinned = pinned + (owner[chunk] != 0 && SENDER(owner[chunk]) == VICTIM)
		};
		/* Once it is known to be dead, what it published arrives and its chunks come back. */
		assert(!recovered || (received[VICTIM] == sent[VICTIM] && pinned == 0))
	}
}
