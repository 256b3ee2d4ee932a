scenarios:
  - scenario_id: cancels_in_time
    turns:
      - input: I've changed my mind.
      - input: Please cancel order 1042.
        expected_response: Order 1042 is cancelled.
    expected_trajectory:
      - lookup_order
      - { name: cancel_order, arguments: { order: "1042" } }

  - scenario_id: too_late_to_cancel
    turns:
      - input: Cancel order 1077.
        expected_response: It has shipped, so it cannot be cancelled.
    expected_trajectory: [lookup_order]
