#pragma once

/// On the current GPU's default stream: the least that the runtime takes for any launch.
void launch_empty_kernel();
