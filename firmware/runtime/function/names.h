/* Heads each file of the runtime that a user's function links, and leaves its names to the user's code. */
#pragma redefine_extname execute sidelab_execute
#pragma redefine_extname main sidelab_main
#pragma redefine_extname on_trap sidelab_on_trap
#pragma redefine_extname op_run sidelab_op_run
#pragma redefine_extname random_restart sidelab_random_restart
#pragma redefine_extname released_bytes sidelab_released_bytes
#pragma redefine_extname simpleserial_acknowledge sidelab_simpleserial_acknowledge
#pragma redefine_extname simpleserial_receive sidelab_simpleserial_receive
#pragma redefine_extname target_init sidelab_target_init

/* So that every argument's buffer suits any type. */
extern struct command command __attribute__((aligned(16)));
