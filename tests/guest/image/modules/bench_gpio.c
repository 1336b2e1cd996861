// SPDX-License-Identifier: GPL-2.0
/*
 * A test fixture: a GPIO chip with the label of a Raspberry Pi 4's, and a multiplexed array of
 * ultrasonic sensors on hallservo's default lines. The end of a trigger pulse starts an echo, with
 * an interrupt at each edge. It lasts echo_us, or echo_us - box_us at the address box_node.
 */
#include <linux/gpio/driver.h>
#include <linux/hrtimer.h>
#include <linux/irq.h>
#include <linux/module.h>

#define LINES 28
#define ENABLE 22
#define TRIGGER 23
#define ECHO 24
#define BURST_US 500

static unsigned int echo_us = 5000, box_us, box_node;
module_param(echo_us, uint, 0644);
module_param(box_us, uint, 0644);
module_param(box_node, uint, 0644);

static const unsigned int address_lines[] = { 12, 13, 5, 6 };
static unsigned long levels;
static unsigned int address;
static struct hrtimer echo_timer;
static int first_irq;

static enum hrtimer_restart toggle_echo(struct hrtimer *timer)
{
	bool fell = test_and_change_bit(ECHO, &levels);

	generic_handle_irq(first_irq + ECHO);
	if (fell)
		return HRTIMER_NORESTART;
	hrtimer_add_expires_ns(timer, (echo_us - box_us * (address == box_node)) * NSEC_PER_USEC);
	return HRTIMER_RESTART;
}

static int get_level(struct gpio_chip *chip, unsigned int line)
{
	return test_bit(line, &levels);
}

static void set_level(struct gpio_chip *chip, unsigned int line, int high)
{
	bool triggered = line == TRIGGER && !high && test_bit(line, &levels);
	int bit;

	assign_bit(line, &levels, high);
	if (!triggered || test_bit(ENABLE, &levels) || hrtimer_active(&echo_timer))
		return;
	for (address = 0, bit = 0; bit < ARRAY_SIZE(address_lines); bit++)
		address |= test_bit(address_lines[bit], &levels) << bit;
	hrtimer_start(&echo_timer, BURST_US * NSEC_PER_USEC, HRTIMER_MODE_REL);
}

static int set_direction_input(struct gpio_chip *chip, unsigned int line)
{
	return 0;
}

static int set_direction_output(struct gpio_chip *chip, unsigned int line, int high)
{
	set_level(chip, line, high);
	return 0;
}

static int get_line_irq(struct gpio_chip *chip, unsigned int line)
{
	return first_irq + line;
}

static struct gpio_chip header = {
	.label = "pinctrl-bcm2711",
	.owner = THIS_MODULE,
	.base = -1,
	.ngpio = LINES,
	.get = get_level,
	.set = set_level,
	.direction_input = set_direction_input,
	.direction_output = set_direction_output,
	.to_irq = get_line_irq,
};

static int __init bench_gpio_init(void)
{
	int irq;

	first_irq = irq_alloc_descs(-1, 0, LINES, NUMA_NO_NODE);
	if (first_irq < 0)
		return first_irq;
	for (irq = first_irq; irq < first_irq + LINES; irq++) {
		irq_set_chip_and_handler(irq, &dummy_irq_chip, handle_simple_irq);
		irq_clear_status_flags(irq, IRQ_NOREQUEST);
	}
	hrtimer_init(&echo_timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	echo_timer.function = toggle_echo;
	return gpiochip_add_data(&header, NULL);
}
module_init(bench_gpio_init);
MODULE_LICENSE("GPL");
